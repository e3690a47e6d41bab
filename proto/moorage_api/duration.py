"""Durations as people write them in queue files and annotations."""

import re

MAX_SECONDS = 2**63 / 1e9
"""292 years, the most that Go can hold. Anything longer counts as this."""

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_SECONDS["d"] = 24 * 3600
_PART = r"([0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h|d)"


def parse_duration(text: str) -> float:
    """Seconds in a duration as Go writes it, such as `90s` or `1h30m`, or with days: `7d`."""
    if not re.fullmatch(rf"\+?(?:{_PART})+", text):
        raise ValueError("write a duration such as 90s, 1h30m or 7d")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    return min(seconds, MAX_SECONDS)


def parse_go_duration(text: str) -> float:
    """For a setting that a Go program reads too, and which must mean the same to both."""
    if not re.fullmatch(rf"\+?(?:{_PART})+", text) or "d" in text:
        raise ValueError("write a duration such as 90s, 5m or 1h30m, with no unit above hours")
    return parse_duration(text)


def duration_or_seconds(text: str) -> float:
    """Like `parse_duration`, but a bare number is a count of seconds."""
    return parse_duration(f"{text}s" if re.fullmatch(r"[0-9]{1,18}(\.[0-9]+)?", text) else text)


def format_duration(seconds: float) -> str:
    """The inverse of `parse_duration`, to the millisecond."""
    minutes, rest = divmod(round(seconds, 3), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{number:.10g}{unit}" for number, unit in parts if number) or "0s"
