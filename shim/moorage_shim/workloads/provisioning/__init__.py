"""The built-in admission check that asks an autoscaler for nodes with a ProvisioningRequest."""
