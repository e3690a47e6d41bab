"""Bounds on label values. Users make queues, resources and instance types without limit."""

from collections.abc import Iterable

MAX_QUEUES = 200
MAX_RESOURCES = 12
MAX_QUOTAS = 64  # of one ClusterQueue: its flavors times their resources
OTHER = "(other)"


class FirstComers:
    """Lets the first values through and calls the rest OTHER, so a counter's series never move."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._known: set[str] = set()

    def __call__(self, value: str) -> str:
        if len(self._known) < self._limit:
            self._known.add(value)
        return value if value in self._known else OTHER


def chief_resources(names: Iterable[str]) -> list[str]:
    """CPU, memory and accelerators ahead of the rest."""
    ranked = sorted(
        names, key=lambda name: (name not in ("cpu", "memory"), "gpu" not in name, name)
    )
    return ranked[:MAX_RESOURCES]


def in_base_units(resource: str, amount: float) -> float:
    return amount / 1000 if resource == "cpu" else amount
