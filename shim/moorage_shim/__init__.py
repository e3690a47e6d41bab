"""The Kubernetes shim: objects become commands, and decisions become writes."""
