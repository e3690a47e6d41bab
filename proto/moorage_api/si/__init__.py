"""Stubs of `si.v1`, written by scripts/generate_stubs.py."""
