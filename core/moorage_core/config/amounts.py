"""Resources in the queue file."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from fractions import Fraction

from moorage_api.document import Node, shown
from moorage_api.quantity import CPU, QuantityError, format_quantity, parse_quantity

MAX_RESOURCES = 256
VCORE = "vcore"
_USUAL = (CPU, VCORE, "memory", "pods", "ephemeral-storage")
_SPELLING = re.compile(r"([0-9.]+(?:[eE][+-]?[0-9]{1,3})?)\s*([A-Za-z]*)")


def by_resource(node: Node) -> dict[str, Node]:
    """A mapping under Kubernetes' names. Given both, `vcore` wins: YuniKorn reads only that."""
    entries = dict(node.mapping())
    if len(entries) > MAX_RESOURCES:
        raise node.error(f"{node.key} names more than {MAX_RESOURCES} resources")
    if VCORE in entries:
        entries[CPU] = entries.pop(VCORE)
    return entries


def read_amounts(node: Node) -> dict[str, float]:
    return {name: _amount(name, entry) for name, entry in by_resource(node).items()}


def misspelt_resources(node: Node) -> Iterator[tuple[Node, str]]:
    """Any name is allowed, so a slip would quietly limit nothing."""
    for name, entry in node.mapping().items():
        if name not in _USUAL and (close := get_close_matches(name.lower(), _USUAL, 1, 0.8)):
            yield entry, close[0]


def _amount(name: str, node: Node) -> int:
    text = node.text().strip()
    spelling = _SPELLING.fullmatch(text)
    where = f"{shown(node.key)} is {shown(text)}"
    if spelling is None:
        raise node.error(f"{where}, not a quantity of zero or more (such as 2, 500m or 1.5Gi)")
    number, suffix = spelling.groups()
    if suffix in ("n", "u") or (suffix == "m" and name != CPU):
        raise node.error(f"{where}, but the only fractional suffix is m, for vcore or cpu")
    if sized := re.fullmatch(r"([KMGTPE])(?:I|[iI]?B)?", suffix.upper()):
        decimal, binary = sized[1].replace("K", "k"), sized[1] + "i"
        if suffix not in (decimal, binary, "m"):
            raise node.error(f"{where}; write {number}{binary} or {number}{decimal}")
    try:
        amount = parse_quantity(name, number + suffix)
    except QuantityError as error:
        raise node.error(str(error)) from None
    # 1.1Gi may round up to a whole byte, but half a GPU must not quietly become one.
    scale = 1000 if name == CPU and not suffix else 1
    if suffix in ("", "m") and Fraction(number) * scale != amount:
        unit = "thousandths of a core" if name == CPU else "units"
        raise node.error(f"{where}, which is not a whole number of {unit}")
    return amount


def excess(amounts: Mapping[str, float], ceiling: Mapping[str, float]) -> str | None:
    """The first resource that is over the ceiling, in words. What it leaves out has no limit."""
    for name, amount in amounts.items():
        if amount > ceiling.get(name, amount):
            return (
                f"{name} {format_quantity(name, amount)} > {format_quantity(name, ceiling[name])}"
            )
    return None


def tighter(first: Mapping[str, float], second: Mapping[str, float]) -> dict[str, float]:
    """The ceiling that is both ceilings at once."""
    return {**first, **{name: min(n, first.get(name, n)) for name, n in second.items()}}
