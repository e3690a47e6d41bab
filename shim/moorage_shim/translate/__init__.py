"""Kubernetes objects to messages for the core. Pure: nothing here does I/O."""
