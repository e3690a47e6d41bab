"""Amounts of resources: `cpu` in thousandths, the rest in whole units.

They are exact integers, except that a share of a device is a binary fraction, whose sums are exact
too. So quota, counting and reservations need know nothing of shares.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

Resource = dict[str, float]

# The frozen form: sorted by name, with no zeros. Hashable, and quick to loop over.
Amounts = tuple[tuple[str, float], ...]

Pairs = Iterable[tuple[str, float]]
MAX_AMOUNT = 2**63 - 1


_ACCELERATOR = re.compile(
    r"/.*(gpu|tpu|npu|xpu|ipu|mlu|dcu|mig[-.]|neuron|gaudi|ascend|i915)", re.I
)


@lru_cache(maxsize=4096)
def is_accelerator(name: str) -> bool:
    """Other extended resources, such as network interfaces, are no reason to pack."""
    return bool(_ACCELERATOR.search(name))


def amounts_of(resource: Mapping[str, float]) -> Amounts:
    return tuple(sorted(pair for pair in resource.items() if pair[1]))


def fault_in(pairs: Iterable[tuple[str, float]]) -> str:
    """Name the first amount that no node could hold; empty if all are sound."""
    for name, amount in pairs:
        if not name:
            return "a resource has no name"
        if amount < 0:
            return f"{name} is negative ({amount})"
        if amount > MAX_AMOUNT:
            return f"{name} does not fit in 64 bits ({amount})"
    return ""


def add(total: Resource, pairs: Iterable[tuple[str, float]], times: int = 1) -> None:
    """Add in place, or subtract if `times` is negative. Totals that reach zero are dropped."""
    for name, amount in pairs:
        if value := total.get(name, 0) + amount * times:
            total[name] = value
        else:
            total.pop(name, None)


def covers(room: Mapping[str, float], requests: Amounts) -> bool:
    for name, amount in requests:  # noqa: SIM110 - a generator costs three times as much
        if room.get(name, 0) < amount:
            return False
    return True


def gpus_of(amounts: Iterable[tuple[str, float]]) -> float:
    """All that GPU-hours count: the accelerators of every kind. A MIG slice is its part of one."""
    return sum(amount * _gpus_in(name) for name, amount in amounts)


@lru_cache(maxsize=4096)
def _gpus_in(name: str) -> float:
    if slices := re.search(r"/mig-([1-7])g\.", name):
        return int(slices[1]) / 7
    is_part = re.search(r"mem|cores|-core|percent", name.partition("/")[2])
    return is_accelerator(name) and not is_part
