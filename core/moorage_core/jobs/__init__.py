"""Jobs: pods that start whole, whether a Workload, a task group or a PodGroup declares them."""
