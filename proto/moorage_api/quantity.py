"""Kubernetes quantities as exact integers: `cpu` in thousandths, the rest in whole units.

A fraction rounds up, as it does in kube-scheduler: whoever asks for a little of something gets
some of it. The only amount that is not whole is a `share` of a device.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from math import ceil

from moorage_api.errors import MoorageError

CPU = "cpu"
#: With a DeviceClass's name after it, the resource that stands for one of its devices.
DEVICE_CLASS = "deviceclass.resource.kubernetes.io/"
MAX_AMOUNT = 2**63 - 1
MAX_LENGTH = 128

_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_QUANTITY = re.compile(
    r"(?P<sign>[+-]?)(?P<whole>[0-9]*)(?:\.(?P<fraction>[0-9]*))?"
    r"(?:[eE](?P<exponent>[+-]?[0-9]+)|(?P<suffix>[KMGTPE]i|[numkMGTPE]))?"
)


class QuantityError(MoorageError, ValueError):
    """A quantity is malformed, negative or too large."""


def parse_quantity(name: str, quantity: str | int | float) -> int:
    """The amount of resource `name`: ("cpu", "0.5") is 500, ("memory", "1Ki") is 1024."""
    try:
        return parse_scaled(str(quantity), name == CPU)
    except QuantityError as error:
        raise QuantityError(f"{name}: {error}") from None


def parse_resources(quantities: Mapping[str, str | int | float] | None) -> dict[str, int]:
    """A Kubernetes ResourceList as amounts."""
    return {name: parse_quantity(name, text) for name, text in (quantities or {}).items()}


@lru_cache(maxsize=4096)
def parse_scaled(text: str, thousandths: bool = False) -> int:
    """A quantity in whole units or in thousandths, rounded up."""
    digits, power = _parts(text)
    power += 3 * thousandths
    amount: int = digits * 10**power if power >= 0 else -(-digits // 10**-power)
    if amount > MAX_AMOUNT:
        raise QuantityError(f"quantity {text!r} overflows a 64-bit integer")
    return amount


def parse_nanos(text: str) -> int:
    """In billionths, which is as fine as Kubernetes counts. It may be negative."""
    digits, power = _parts(text.removeprefix("-"))
    power += 9
    nanos: int = digits * 10**power if power >= 0 else -(-digits // 10**-power)
    return -nanos if text.startswith("-") else nanos


def format_nanos(nanos: int) -> str:
    if nanos % 10**9:
        return f"{nanos}n" if nanos % 10**6 else f"{nanos // 10**6}m"
    return format_quantity("memory", nanos // 10**9)


def share(thousandths: int) -> float:
    """So much of a device, rounded down to a binary fraction, so that sums of shares are exact."""
    whole, rest = divmod(thousandths, 1000)
    return whole + (rest << 32) // 1000 / 2**32 if rest else whole


def rounded_up(amounts: Mapping[str, float]) -> dict[str, int]:
    """For a field of whole numbers. Each amount fits in 64 bits, but a sum of them need not."""
    return {name: min(ceil(amount), MAX_AMOUNT) for name, amount in amounts.items()}


def fractional(amounts: Mapping[str, float]) -> dict[str, float]:
    """Those that are not whole, for the `exact` field beside such a field."""
    return {name: amount for name, amount in amounts.items() if amount % 1}


def parse_number(text: str) -> float:
    """A quantity that is no amount of a resource, such as a weight. The least above 0 is 1n."""
    parse_scaled(text)  # for its bounds
    digits, power = _parts(text)
    return max(float(f"{digits}e{power}"), 1e-9) if digits else 0.0


def format_number(value: float) -> str:
    """As a quantity, to six digits: 1500m, 42u."""
    nanos = min(round(Decimal(f"{value:.6g}").scaleb(9)), MAX_AMOUNT * 10**9)
    for suffix in ("n", "u", "m"):
        if nanos % 1000:
            return f"{nanos}{suffix}"
        nanos //= 1000
    return _decimal(nanos)


def _parts(text: str) -> tuple[int, int]:
    """Its digits, and the power of ten that multiplies them."""
    if len(text) > MAX_LENGTH:
        raise QuantityError(f"quantity is longer than {MAX_LENGTH} characters")
    match = _QUANTITY.fullmatch(text.strip())
    if match is None or not (match["whole"] or match["fraction"]):
        raise QuantityError(f"{text!r} is not a quantity (examples: 2, 500m, 1.5Gi, 1e3)")
    fraction, suffix = match["fraction"] or "", match["suffix"] or ""
    digits = int(match["whole"] + fraction) << _BINARY.get(suffix, 0)
    if digits and match["sign"] == "-":
        raise QuantityError(f"quantity {text!r} is negative")
    power = int(match["exponent"] or _DECIMAL.get(suffix, 0)) - len(fraction)
    # Past these bounds the result is the same, and 1e999999999 would take minutes to expand.
    return digits, max(-2 * MAX_LENGTH, min(power, 20))


def format_quantity(name: str, amount: float) -> str:
    """The exact spelling that Kubernetes keeps as it is: 1500m, 2, 1536Mi, 5G, 2k."""
    if amount % 1 and (thousandths := round(amount * 1000)) % 1000:
        return f"{thousandths}m"
    amount = round(amount)
    if name == CPU:
        return f"{amount}m" if amount % 1000 else _decimal(amount // 1000)
    decimal = _decimal(amount)
    if not is_bytes(name) or amount == 0:
        return decimal
    for suffix, bits in reversed(_BINARY.items()):
        if amount % (1 << bits) == 0:
            return min(f"{amount >> bits}{suffix}", decimal, key=lambda s: len(s.rstrip("i")))
    return decimal


def format_resources(amounts: Mapping[str, float]) -> dict[str, str]:
    """Amounts as a Kubernetes ResourceList."""
    return {name: format_quantity(name, amount) for name, amount in amounts.items()}


def human_quantity(name: str, amount: float) -> str:
    """A short spelling for people: 500m, 1.5, 3.2Gi. Only bytes are rounded."""
    if amount % 1 and name != CPU and not is_bytes(name):
        return f"{amount:.3f}".rstrip("0").rstrip(".")
    amount = round(amount)
    if name == CPU:
        if 0 < abs(amount) < 1000:
            return f"{amount}m"
        cores, thousandths = divmod(abs(amount), 1000)
        return f"{'-' * (amount < 0)}{cores}.{thousandths:03}".rstrip("0").rstrip(".")
    if is_bytes(name):
        for suffix, bits in reversed(_BINARY.items()):
            if abs(amount) >= 1 << bits:
                return f"{amount / (1 << bits):.1f}".removesuffix(".0") + suffix
    return str(amount)


def human_resources(amounts: Mapping[str, float]) -> str:
    """Amounts on one line, sorted by name: "cpu=1.5, memory=3.2Gi"."""
    return ", ".join(f"{name}={human_quantity(name, amounts[name])}" for name in sorted(amounts))


def is_bytes(name: str) -> bool:
    """Whether the resource counts bytes, and so reads best in powers of 1024."""
    return name.endswith(("memory", "storage")) or name.startswith("hugepages-")


def _decimal(amount: int) -> str:
    for suffix, power in reversed(_DECIMAL.items()):
        if amount and power > 0 and amount % 10**power == 0:
            return f"{amount // 10**power}{suffix}"
    return str(amount)
