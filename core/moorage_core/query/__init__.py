"""Read-only views of the engine's state. Nothing here changes what is scheduled."""
