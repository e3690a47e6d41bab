"""The stream to the core: what has changed, what the core was told, and what it answers."""
