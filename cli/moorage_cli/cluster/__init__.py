"""A throwaway real Kubernetes control plane, for the demo, the load harness and the tests."""
