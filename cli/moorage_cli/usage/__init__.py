"""Reading the usage record, for `moorage usage` and `moorage history`."""
