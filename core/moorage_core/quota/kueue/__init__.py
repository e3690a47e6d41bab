"""Kueue's rules, with no state of their own: quota in cohorts, flavors, and victims."""
