"""The writes that carry out decisions: binds, evictions, conditions and events."""
