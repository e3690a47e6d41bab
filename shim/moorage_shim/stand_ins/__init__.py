"""Pods that are never bound, and show an autoscaler the jobs that lack only room."""
