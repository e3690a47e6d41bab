"""Moments and windows of time."""

from datetime import UTC, datetime

MAX_WINDOWS = 32  # of maintenance, on one node
LAST_MOMENT = 253_402_300_799.0  # the end of the year 9999


def format_moment(seconds: float) -> str:
    """As Kubernetes writes a time."""
    return datetime.fromtimestamp(min(seconds, LAST_MOMENT), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
