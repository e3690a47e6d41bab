"""YuniKorn's ways of writing values."""

from collections.abc import Mapping
from math import ceil
from typing import Any, TypeVar

Fields = dict[str, Any]
Amount = TypeVar("Amount")


def renamed(amounts: Mapping[str, Amount]) -> dict[str, Amount]:
    return {"vcore" if name == "cpu" else name: amount for name, amount in amounts.items()}


def resource(amounts: Mapping[str, float]) -> dict[str, int]:
    """Its clients read whole numbers, so shares of devices are rounded up."""
    return renamed({name: ceil(amount) for name, amount in amounts.items()})


def percent(used: Mapping[str, float], of: Mapping[str, float]) -> dict[str, int]:
    """Whole percentages, for the resources that both name."""
    both = ((name, amount, of[name]) for name, amount in used.items() if name in of)
    return resource({name: 100 * n // whole if whole else 100 * (n > 0) for name, n, whole in both})


def nanoseconds(time: float) -> int:
    # Microseconds first: a float has no digits to spare for the rest.
    return round(time * 1e6) * 1000


def if_set(**fields: Any) -> Fields:
    """The fields that are neither zero nor empty, as Go's `omitempty` leaves them."""
    return {name: value for name, value in fields.items() if value}


def go_duration(seconds: float) -> str:
    minutes, rest = divmod(seconds, 60)
    hours, minutes = divmod(int(minutes), 60)
    return f"{hours}h" * (hours > 0) + f"{minutes}m" * (seconds >= 60) + f"{rest:g}s"
