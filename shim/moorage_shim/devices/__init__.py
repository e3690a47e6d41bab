"""Devices as Kubernetes' dynamic resource allocation and HAMi describe them."""
