"""The scheduler core: it decides, and knows nothing of Kubernetes objects."""
