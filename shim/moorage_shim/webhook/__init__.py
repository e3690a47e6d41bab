"""The admission webhook. The chart decides which requests reach it."""
