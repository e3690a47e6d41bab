"""The one order of waiting work: what is unschedulable, why, and what requeues it."""
