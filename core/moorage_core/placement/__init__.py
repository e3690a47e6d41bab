"""Where pods go: one pod, one gang, and when, on the timeline."""
