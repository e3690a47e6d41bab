"""The lasting record of usage and of finished jobs, in ConfigMaps."""
