"""Prometheus metrics. `recorded` counts what happens; `gauges` reads the state when scraped."""
