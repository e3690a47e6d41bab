"""The moorage.v1 service: one ordered stream for each partition."""
