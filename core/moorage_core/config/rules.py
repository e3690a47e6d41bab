"""Reads placement rules, and checks the queues that they name against the tree."""

import re
from collections.abc import Callable
from functools import cache
from typing import cast, get_args

from moorage_api.document import Node, nearest, shown
from moorage_core.config.names import (
    GROUP_NAME,
    QUEUE_NAME,
    QUEUE_NAME_RULE,
    USER_NAME,
    is_pattern,
    searcher,
)
from moorage_core.config.queues import Warn
from moorage_core.config.values import ROOT, Filter, PlacementRule, RuleName


def read_rules(node: Node, root: Node, warn: Warn) -> tuple[PlacementRule, ...]:
    rules = tuple(_read_rule(entry) for entry in node.entries())
    children_of = cache(_children)
    for rule, entry in zip(rules, node.entries(), strict=True):
        _check_target(rule, entry, root, children_of, warn)
    return rules


def _read_rule(node: Node) -> PlacementRule:
    node.with_keys("name", "create", "filter", "parent", "value")
    name, value = node["name"].text().lower(), node["value"].text().lower()
    if name not in get_args(RuleName):
        raise node["name"].error(
            f"unknown placement rule {shown(name)}; {nearest(name, get_args(RuleName))}"
        )
    if name in ("fixed", "tag") and not value:
        raise node.error(f"a {name} rule needs a value")
    parent = None if node["parent"].value is None else _read_rule(node["parent"])
    if name == "fixed":
        parts = value.split(".")
        if not all(QUEUE_NAME.fullmatch(part) for part in parts):
            raise node["value"].error(f"{shown(value)} is not a queue path: {QUEUE_NAME_RULE}")
        if parent and parts[0] == ROOT:
            raise node["value"].error(f"{value} is a whole path, so the rule can have no parent")
    create = node["create"].flag()
    return PlacementRule(cast(RuleName, name), create, value, _read_filter(node["filter"]), parent)


def _read_filter(node: Node) -> Filter:
    kind = node.with_keys("type", "users", "groups")["type"].text()
    if kind.lower() not in ("", "allow", "deny"):
        raise node["type"].error(f"a filter's type is allow or deny, not {shown(kind)}")
    users, groups = _entries(node["users"], USER_NAME), _entries(node["groups"], GROUP_NAME)
    return Filter(kind.lower() != "deny", users, groups)


def _entries(node: Node, name: re.Pattern[str]) -> tuple[str, ...]:
    entries = tuple(entry.text() for entry in node.entries())
    if len(entries) == 1 and not name.fullmatch(entries[0]):
        problem = f"{shown(entries[0])} is neither a name nor a regular expression"
        if not is_pattern(entries[0]):
            raise node.error(problem)
        try:
            searcher.__wrapped__(entries[0])  # Anyone may have a file checked: keep nothing.
        except ValueError as error:
            raise node.error(f"{problem}: {str(error)[:100]}") from None
    return entries


def _fixed_prefix(rule: PlacementRule) -> tuple[list[str], bool]:
    """The names below root that a rule always gives, and whether others come after them."""
    names, more = _fixed_prefix(rule.parent) if rule.parent else ([], False)
    if more or rule.name != "fixed":
        return names, True
    parts = rule.value.split(".")
    return names + parts[parts[0] == ROOT :], False


def _children(queue: Node) -> dict[str, Node]:
    return {child["name"].text().lower(): child for child in queue["queues"].entries()}


def _check_target(
    rule: PlacementRule,
    node: Node,
    root: Node,
    children_of: Callable[[Node], dict[str, Node]],
    warn: Warn,
) -> None:
    names, more = _fixed_prefix(rule)
    path = ".".join([ROOT, *names])
    queue = root
    for name in names:
        children = children_of(queue)
        if not children and not queue["parent"].flag():
            leaf = queue["name"].text()
            raise node.error(f"the rule leads to {path}, but {leaf} is a leaf; set parent: true")
        if name not in children:
            if rule.create:
                return
            raise node.error(f"the rule leads to {path}, which does not exist; set create: true")
        queue = children[name]
    if more and not queue["parent"].flag():
        raise node.error(f"the rule puts queues under {path}, so that needs parent: true")
    if not more and queue["parent"].flag():
        raise node.error(f"the rule leads to {path}, a parent; applications run only in leaves")
    if not more and children_of(queue):
        warn(node, f"the rule never places anything: {path} is not a leaf")
