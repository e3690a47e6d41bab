"""The objects of `kueue.x-k8s.io`, cut down to the fields that are read or written."""
