"""Kubernetes' own types in CEL. Each is carried as tagged bytes in one form, so that `==` holds."""

import re

from moorage_api.quantity import parse_nanos

_NUMBER = r"(0|[1-9][0-9]{0,18})"
_NAMES = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_NAMES}))?(?:\+{_NAMES})?")
_LOOSE_VERSION = re.compile(r"v?0*([0-9]+)(?:\.0*([0-9]+))?(?:\.0*([0-9]+))?(.*)")

Order = tuple[object, ...]


def tagged(kind: str, text: object) -> bytes:
    return f"{kind}:{text}".encode()


def untagged(kind: str, value: bytes) -> str:
    found, _, text = value.decode().partition(":")
    if found != kind:
        raise ValueError(f"a {kind} is needed here, not a {found}")
    return text


def quantity_value(text: str) -> bytes:
    return tagged("quantity", parse_nanos(text))


def nanos_of(value: bytes | int) -> int:
    return value * 10**9 if isinstance(value, int) else int(untagged("quantity", value))


def version_value(text: str, normalize: bool = False) -> bytes:
    """`normalize` allows a `v`, leading zeros and missing parts."""
    if normalize and (loose := _LOOSE_VERSION.fullmatch(text)):
        text = f"{loose[1]}.{loose[2] or 0}.{loose[3] or 0}{loose[4]}"
    if not _VERSION.fullmatch(text):
        raise ValueError(f"{text[:64]!r} is not a semantic version")
    return tagged("version", text.partition("+")[0])


def version_order(value: bytes) -> tuple[int, int, int, bool, list[Order]]:
    """A pre-release comes before its release, and in it numbers come before words."""
    match = _VERSION.fullmatch(untagged("version", value))
    assert match is not None
    names = match[4].split(".") if match[4] else []
    early: list[Order] = [(0, int(name)) if name.isdigit() else (1, name) for name in names]
    return int(match[1]), int(match[2]), int(match[3]), not early, early


def compare(one: bytes, other: bytes) -> int:
    """Of two quantities, or of two versions."""
    if one.startswith(b"version:"):
        first, second = version_order(one), version_order(other)
        return (first > second) - (first < second)
    difference = nanos_of(one) - nanos_of(other)
    return (difference > 0) - (difference < 0)
