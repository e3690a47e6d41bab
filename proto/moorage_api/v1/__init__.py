"""Stubs of `moorage.v1`, written by scripts/generate_stubs.py."""
