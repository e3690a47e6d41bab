"""Nodes, queues, pods and usage, and the Transaction. It reports changes and never calls up."""
