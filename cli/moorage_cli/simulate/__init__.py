"""Replays a trace on the real engine, in virtual time."""
