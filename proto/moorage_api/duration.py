"""Durations as people write them in queue files and annotations."""

import re

MAX_SECONDS = 2**63 / 1e9
"""292 years, the most that Go can hold. Anything longer counts as this."""

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = r"([0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h)"


def parse_duration(text: str) -> float:
    """Seconds in a duration as Go and Kubernetes write it, such as `90s` or `1h30m`."""
    if not re.fullmatch(rf"\+?(?:{_PART})+", text):
        raise ValueError("write a duration such as 90s, 5m or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    return min(seconds, MAX_SECONDS)


def duration_or_seconds(text: str) -> float:
    """Like `parse_duration`, but a bare number is a count of seconds."""
    return parse_duration(f"{text}s" if re.fullmatch(r"[0-9]{1,18}(\.[0-9]+)?", text) else text)


def format_duration(seconds: float) -> str:
    """The inverse of `parse_duration`, to the millisecond."""
    minutes, rest = divmod(round(seconds, 3), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{number:.10g}{unit}" for number, unit in parts if number) or "0s"
