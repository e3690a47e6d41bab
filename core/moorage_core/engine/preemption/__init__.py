"""Preemption: one search, with a rule for who may be a victim from each kind of queue."""
