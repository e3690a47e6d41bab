"""Reads a queue's `limits`, and checks them against the queue and the limits above it."""

from collections import ChainMap
from dataclasses import dataclass, field, replace

from moorage_api.document import Node, shown
from moorage_core.config.amounts import excess, read_amounts, tighter
from moorage_core.config.names import GROUP_NAME, USER_NAME
from moorage_core.config.values import WILDCARD, Limit

_NAMES = {"user": USER_NAME, "group": GROUP_NAME}


@dataclass(frozen=True, slots=True)
class LimitsAbove:
    """The limit that the ancestors of a queue put on each ("user" or "group", name)."""

    caps: ChainMap[tuple[str, str], Limit] = field(default_factory=ChainMap)


def read_limits(
    node: Node, queue_max: dict[str, float], queue_apps: int, above: LimitsAbove
) -> tuple[tuple[Limit, ...], LimitsAbove]:
    """The queue's limits, and what its children must stay within."""
    limits: list[Limit] = []
    own: dict[tuple[str, str], Limit] = {}
    for entry in node.entries():
        limit = read_limit(entry)
        if over := excess(limit.max_resources, queue_max):
            raise entry["maxresources"].error(f"the limit is over the queue's max: {over}")
        if 0 < queue_apps < limit.max_applications:
            raise entry["maxapplications"].error(
                f"the limit is over the queue's maxapplications: "
                f"{limit.max_applications} > {queue_apps}"
            )
        for kind in _NAMES:
            for name in entry[kind + "s"].entries():
                _check_name(kind, name, own)
                own[kind, name.text()] = _within(limit, above, kind, name)
        if limit.groups == (WILDCARD,) and sum(kind == "group" for kind, _ in own) == 1:
            raise entry["groups"].error(
                'the group "*" needs a limit for a named group before it; '
                "alone it would only repeat the queue's max"
            )
        limits.append(limit)
    return tuple(limits), LimitsAbove(above.caps.new_child(own)) if own else above


def read_limit(node: Node) -> Limit:
    node.with_keys("limit", "users", "groups", "maxresources", "maxapplications")
    limit = Limit(
        description=node["limit"].text(),
        users=tuple(name.text() for name in node["users"].entries()),
        groups=tuple(name.text() for name in node["groups"].entries()),
        max_resources=read_amounts(node["maxresources"]),
        max_applications=node["maxapplications"].count(),
    )
    if not limit.users and not limit.groups:
        raise node.error("a limit needs users or groups")
    if not limit.max_resources and not limit.max_applications:
        raise node.error("a limit needs maxresources or maxapplications")
    if limit.max_resources and not any(limit.max_resources.values()):
        raise node["maxresources"].error("maxresources needs an amount above zero")
    return limit


def _check_name(kind: str, node: Node, earlier: dict[tuple[str, str], Limit]) -> None:
    name = node.text()
    if name != WILDCARD and not _NAMES[kind].fullmatch(name):
        marks = "_ - . : # / @" if kind == "user" else "_ - . :"
        raise node.error(
            f"{shown(name)} is not a {kind} name: start with a letter or _, "
            f"then use letters, digits or any of {marks}"
        )
    if (kind, name) in earlier:
        raise node.error(f"{kind} {shown(name)} has a limit in this queue already")
    if (kind, WILDCARD) in earlier:
        raise node.error(f'{kind} {shown(name)} comes after "*", which must be the last {kind}')


def _within(limit: Limit, above: LimitsAbove, kind: str, node: Node) -> Limit:
    """Checks a limit against the one above it, and returns what holds from here down."""
    named = above.caps.get((kind, node.text()))
    cap = named or above.caps.get((kind, WILDCARD))
    if cap is None:
        return limit
    problem = f"the limit of {kind} {shown(node.text())} is over the one in a queue above"
    if over := excess(limit.max_resources, cap.max_resources):
        raise node.error(f"{problem}: {over}")
    if cap.max_applications and not 0 < limit.max_applications <= cap.max_applications:
        given = limit.max_applications or "unlimited"
        raise node.error(f"{problem}: maxapplications {given} > {cap.max_applications}")
    if named is None:
        return limit
    return replace(limit, max_resources=tighter(cap.max_resources, limit.max_resources))
