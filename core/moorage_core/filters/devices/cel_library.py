"""The functions that Kubernetes adds to CEL. Importing this loads the CEL library."""

from collections.abc import Callable, Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_interface
from itertools import product
from typing import Any
from urllib.parse import SplitResult, parse_qs, urlsplit

import re2
from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

from moorage_core.filters.devices import cel_values as values
from moorage_core.filters.devices.cel_values import nanos_of, tagged, untagged

Function = Callable[..., Any]

_TYPES = {
    "bool": cel.Type.BOOL,
    "int": cel.Type.INT,
    "double": cel.Type.DOUBLE,
    "string": cel.Type.STRING,
    "value": cel.Type.BYTES,  # one of `cel_values`
    "list": cel.Type.List(cel.Type.DYN),
    "map": cel.Type.Map(cel.Type.DYN, cel.Type.DYN),
    "any": cel.Type.DYN,  # only for a result
}


def _accepts(read: Function) -> Function:
    def accepts(*arguments: object) -> bool:
        try:
            read(*arguments)
        except ValueError:
            return False
        return True

    return accepts


def _integer(value: bytes) -> int:
    whole, rest = divmod(nanos_of(value), 10**9)
    if rest or not -(2**63) <= whole < 2**63:
        raise ValueError("the quantity is not a 64-bit integer")
    return whole


def _sum(value: bytes, more: bytes | int, sign: int) -> bytes:
    return tagged("quantity", nanos_of(value) + sign * nanos_of(more))


def _ip(value: bytes | str) -> IPv4Address | IPv6Address:
    return ip_address(value if isinstance(value, str) else untagged("ip", value))


def _cidr(value: bytes | str) -> Any:
    if isinstance(value, str) and "/" not in value:
        raise ValueError("a CIDR needs a prefix length")
    return ip_interface(value if isinstance(value, str) else untagged("cidr", value))


def _contains_cidr(outer: bytes, inner: bytes | str) -> bool:
    one, other = _cidr(outer).network, _cidr(inner).network
    return bool(one.version == other.version and other.subnet_of(one))


def _url(value: bytes | str) -> SplitResult:
    parts = urlsplit(value if isinstance(value, str) else untagged("url", value))
    if not (parts.scheme or parts.path.startswith("/")):
        raise ValueError("a URL needs a scheme or an absolute path")
    return parts


def _positions(items: str | list[object], item: Any) -> list[int]:
    if isinstance(items, str):
        return [items.find(item), items.rfind(item)]
    return [index for index, each in enumerate(items) if each == item]


def _matches(text: str, pattern: str, most: int = -1) -> list[str]:
    found = [match.group() for match in re2.finditer(pattern, text)]
    return found if most < 0 else found[:most]


# A name that starts with a dot is a method of its first parameter. The last type is the result's.
_FUNCTIONS: dict[str, Function] = {
    "quantity string value": values.quantity_value,
    "isQuantity string bool": _accepts(values.quantity_value),
    ".sign value int": lambda value: values.compare(value, tagged("quantity", 0)),
    ".isInteger value bool": _accepts(_integer),
    ".asInteger value int": _integer,
    ".asApproximateFloat value double": lambda value: nanos_of(value) / 1e9,
    ".add value value|int value": lambda value, more: _sum(value, more, 1),
    ".sub value value|int value": lambda value, less: _sum(value, less, -1),
    ".compareTo value value int": values.compare,
    ".isGreaterThan value value bool": lambda one, other: values.compare(one, other) > 0,
    ".isLessThan value value bool": lambda one, other: values.compare(one, other) < 0,
    "semver string value": values.version_value,
    "semver string bool value": values.version_value,
    "isSemver string bool": _accepts(values.version_value),
    "isSemver string bool bool": _accepts(values.version_value),
    ".major value int": lambda value: values.version_order(value)[0],
    ".minor value int": lambda value: values.version_order(value)[1],
    ".patch value int": lambda value: values.version_order(value)[2],
    ".find string string string": lambda text, pattern: "".join(_matches(text, pattern, 1)),
    ".findAll string string list": _matches,
    ".findAll string string int list": _matches,
    ".sum list any": sum,
    ".min list any": min,
    ".max list any": max,
    ".isSorted list bool": lambda items: items == sorted(items),
    "sets.contains list list bool": lambda one, other: all(each in one for each in other),
    "sets.intersects list list bool": lambda one, other: any(each in one for each in other),
    "sets.equivalent list list bool": lambda one, other: all(
        each in one and each in other for each in one + other
    ),
    "ip string value": lambda text: tagged("ip", _ip(text)),
    "isIP string bool": _accepts(_ip),
    "ip.isCanonical string bool": lambda text: str(_ip(text)) == text,
    ".family value int": lambda value: _ip(value).version,
    ".isUnspecified value bool": lambda value: _ip(value).is_unspecified,
    ".isLoopback value bool": lambda value: _ip(value).is_loopback,
    ".isLinkLocalUnicast value bool": lambda value: _ip(value).is_link_local,
    "cidr string value": lambda text: tagged("cidr", _cidr(text)),
    "isCIDR string bool": _accepts(_cidr),
    ".containsIP value value|string bool": lambda cidr, ip: _ip(ip) in _cidr(cidr).network,
    ".containsCIDR value value|string bool": _contains_cidr,
    ".ip value value": lambda value: tagged("ip", _cidr(value).ip),
    ".masked value value": lambda value: tagged("cidr", _cidr(value).network),
    ".prefixLength value int": lambda value: _cidr(value).network.prefixlen,
    "url string value": lambda text: tagged("url", _url(text).geturl()),
    "isURL string bool": _accepts(_url),
    ".getScheme value string": lambda value: _url(value).scheme,
    ".getHost value string": lambda value: _url(value).netloc.rpartition("@")[2],
    ".getHostname value string": lambda value: _url(value).hostname or "",
    ".getPort value string": lambda value: str(_url(value).port or ""),
    ".getEscapedPath value string": lambda value: _url(value).path,
    ".getQuery value any": lambda value: parse_qs(_url(value).query, keep_blank_values=True),
    # `cel_text` rewrites to these.
    ".indexOf_ string|list string|int|bool|value int": lambda items, item: min(
        _positions(items, item), default=-1
    ),
    ".lastIndexOf_ string|list string|int|bool|value int": lambda items, item: max(
        _positions(items, item), default=-1
    ),
    ".entries_ list|map list": lambda items: [
        list(pair) for pair in (items.items() if isinstance(items, dict) else enumerate(items))
    ],
}


def environment(count: Callable[[int], None]) -> cel.Env:
    """`count` is told the length of each list or map that a macro is about to go through."""

    def counted(items: Any) -> Any:
        count(len(items))
        return items

    def counted_range(length: int) -> list[int]:
        count(length)
        return list(range(length))

    functions = _FUNCTIONS | {".counted_ list|map any": counted, "range_ int list": counted_range}
    extensions = [
        ext_bindings.ExtBindings(),
        ext_lists.ExtLists(),
        ext_optional.ExtOptional(),
        ext_strings.ExtStrings(),
    ]
    variables = {"device": cel.Type.DYN}
    return cel.NewEnv(variables=variables, extensions=extensions, functions=[*_declared(functions)])


def _declared(functions: dict[str, Function]) -> Iterator[cel.FunctionDecl]:
    overloads: dict[str, list[cel.Overload]] = {}
    for signature, function in functions.items():
        name, *parameters, result = signature.split()
        for kinds in product(*(each.split("|") for each in parameters)):
            types, is_method = [_TYPES[each] for each in kinds], name.startswith(".")
            overload = cel.Overload(f"{name}{kinds}", _TYPES[result], types, is_method, function)
            overloads.setdefault(name.removeprefix("."), []).append(overload)
    return (cel.FunctionDecl(name, each) for name, each in overloads.items())
