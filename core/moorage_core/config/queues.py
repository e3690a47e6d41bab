"""Reads the queue tree, and checks each queue against those above and below it."""

import difflib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from moorage_api.document import Node, shown
from moorage_core.config.amounts import excess, misspelt_resources, read_amounts, tighter
from moorage_core.config.limits import LimitsAbove, read_limit, read_limits
from moorage_core.config.names import MAX_QUEUE_DEPTH, QUEUE_NAME, QUEUE_NAME_RULE
from moorage_core.config.settings import (
    BUDGET,
    BUDGET_OPTIONS,
    NO_DEFAULT,
    PROPERTIES,
    problem_with,
)
from moorage_core.config.values import ROOT, WILDCARD, Acl, QueueConfig, Template

Warn = Callable[[Node, str], None]

_KEYS = (
    *("name", "parent", "resources", "maxapplications", "properties"),
    *("adminacl", "submitacl", "childtemplate", "queues", "limits"),
)


@dataclass(frozen=True, slots=True)
class _Above:
    """What a queue's ancestors hold it to."""

    path: str = ""
    max: dict[str, float] = field(default_factory=dict)
    max_applications: int = 0
    limits: LimitsAbove = field(default_factory=LimitsAbove)


def root_node(partition: Node) -> Node:
    """The partition's root queue, put above the top queues if it is left out."""
    queues = partition["queues"]
    if queues.value is None:
        raise queues.error("a partition needs queues")
    tops = queues.entries()
    if len(tops) == 1 and tops[0]["name"].text().lower() == ROOT:
        root = dict(tops[0].with_keys(*_KEYS).mapping())
        tops[0]["parent"].flag()
        for node in tops[0]["resources"].with_keys("guaranteed", "max").mapping().values():
            if node.value is not None:
                raise node.error("root takes no resources: its size is that of the nodes")
    else:
        root = {"name": Node(queues.line, ROOT), "queues": queues}
    root["parent"] = Node(queues.line, "true")
    if shared := [read_limit(entry) for entry in partition["limits"].entries()]:
        own = [read_limit(entry) for entry in root["limits"].entries()] if "limits" in root else []
        if own and own != shared:
            raise partition["limits"].error("the partition's limits and root's limits differ")
        root["limits"] = partition["limits"]
    return Node(queues.line, root)


def read_tree(root: Node, warn: Warn) -> QueueConfig:
    return _read_queue(root, _Above(), warn)[0]


def _read_queue(node: Node, above: _Above, warn: Warn) -> tuple[QueueConfig, dict[str, float]]:
    """A queue, and what it is promised: its own guarantee, or else its children's together."""
    name = _name(node.with_keys(*_KEYS), above)
    path = f"{above.path}.{name}" if above.path else name
    resources = node["resources"].with_keys("guaranteed", "max")
    guaranteed, most = read_amounts(resources["guaranteed"]), read_amounts(resources["max"])
    for part in resources.mapping().values():
        for entry, meant in misspelt_resources(part):
            warn(entry, f"{entry.key} is not a usual resource; did you mean {meant}?")
    if over := excess(guaranteed, most):
        raise resources["guaranteed"].error(f"{path} is guaranteed more than its max: {over}")
    if over := excess(most, above.max):
        raise resources["max"].error(f"the max of {path} is over that of a queue above: {over}")
    apps = _max_applications(node["maxapplications"], path, above)
    limits, limits_below = read_limits(node["limits"], most, apps, above.limits)
    here = _Above(path, tighter(above.max, most), apps, limits_below)
    children, promised = _read_children(node["queues"], here, warn)
    for key, ceiling in (("guaranteed", guaranteed), ("max", here.max)):
        if over := excess(promised, ceiling):
            raise resources[key].error(
                f"the guarantees of the children of {path} add up to more than its {key}: {over}"
            )
    is_parent = node["parent"].flag() or bool(children)
    queue = QueueConfig(
        name=name,
        parent=is_parent,
        guaranteed=guaranteed if any(guaranteed.values()) else {},
        max=_unless_all_zero(most, resources["max"], warn),
        max_applications=apps,
        properties=_properties(node["properties"], warn),
        submit_acl=_acl(node["submitacl"], warn),
        admin_acl=_acl(node["adminacl"], warn),
        limits=limits,
        template=_template(node["childtemplate"], is_parent, warn),
        children=children,
    )
    for key in BUDGET_OPTIONS:
        if key in queue.properties and not _has_budget(queue):
            warn(node["properties"][key], f"{key} has no effect without {BUDGET}, here or below")
    return queue, queue.guaranteed or promised


def _has_budget(queue: QueueConfig) -> bool:
    """It, or a queue that inherits from it."""
    own = any(each and BUDGET in each.properties for each in (queue, queue.template))
    return own or any(map(_has_budget, queue.children))


def _read_children(
    node: Node, here: _Above, warn: Warn
) -> tuple[tuple[QueueConfig, ...], dict[str, float]]:
    children: dict[str, QueueConfig] = {}
    promised: Counter[str] = Counter()
    for entry in node.entries():
        child, share = _read_queue(entry, here, warn)
        if children.setdefault(child.name, child) is not child:
            raise entry["name"].error(
                f"{here.path} has two queues named {child.name!r} (letter case does not count)"
            )
        promised.update(share)
    return tuple(children.values()), dict(promised)


def _name(queue: Node, above: _Above) -> str:
    name = queue["name"].text()
    if not name:
        raise queue.error("a queue needs a name")
    if not QUEUE_NAME.fullmatch(name):
        raise queue["name"].error(f"{shown(name)} is not a queue name: {QUEUE_NAME_RULE}")
    if above.path.count(".") + 1 >= MAX_QUEUE_DEPTH:
        raise queue.error(f"queues nest deeper than {MAX_QUEUE_DEPTH} levels")
    return name.lower()


def _max_applications(node: Node, path: str, above: _Above) -> int:
    apps = node.count()
    if above.max_applications and not 0 < apps <= above.max_applications:
        raise node.error(
            f"{path} needs maxapplications from 1 to {above.max_applications}, "
            f"since {above.path} sets that many"
        )
    return apps


def _unless_all_zero(most: dict[str, float], node: Node, warn: Warn) -> dict[str, float]:
    if most and not any(most.values()):
        warn(node, "a max with only zeros is ignored; add an amount above zero to enforce it")
        return {}
    return most


def _properties(node: Node, warn: Warn) -> dict[str, str]:
    for key, entry in node.mapping().items():
        if problem := problem_with(key, entry.text()):
            if key in NO_DEFAULT:
                raise entry.error(f"{key} is {shown(entry.text())}: {problem}")
            warn(entry, f"{key} is {shown(entry.text())}, so the default is used: {problem}")
        elif key not in PROPERTIES:
            for close in difflib.get_close_matches(key[:100].lower(), PROPERTIES, 1, cutoff=0.85):
                warn(entry, f"property {shown(key)} has no effect; did you mean {close!r}?")
    return {key: entry.text() for key, entry in node.mapping().items()}


def _acl(node: Node, warn: Warn) -> Acl:
    """Users, then a space, then groups. A leading space means that there are no users."""
    text = node.text()
    fields = text.split()
    if len(fields) > 2:
        raise node.error(f"{node.key} is users, one space, then groups; put no space after a comma")
    if len(fields) == 1 and text[0].isspace():
        fields.insert(0, "")
    users, groups = (frozenset(part.split(",")) - {""} for part in [*fields, "", ""][:2])
    if len(fields) == 2 and fields[0].endswith(","):
        warn(node, f"{shown(fields[1])} follows a space, so it names groups, not users")
    everyone = WILDCARD in fields
    if WILDCARD in users | groups and not everyone:
        warn(node, '"*" among other names is ignored; alone it lets everyone in')
    return Acl(everyone, users - {WILDCARD}, groups - {WILDCARD}, text)


def _template(node: Node, is_parent: bool, warn: Warn) -> Template | None:
    node.with_keys("maxapplications", "properties", "resources")
    resources = node["resources"].with_keys("guaranteed", "max")
    apps, properties = node["maxapplications"].count(), _properties(node["properties"], warn)
    if not is_parent:
        if node.mapping():
            warn(node, "a leaf's childtemplate is never used; set parent: true")
        return None
    guaranteed, most = read_amounts(resources["guaranteed"]), read_amounts(resources["max"])
    for part in resources.mapping().values():
        for entry, meant in misspelt_resources(part):
            warn(entry, f"{entry.key} is not a usual resource; did you mean {meant}?")
    if over := excess(guaranteed, most):
        warn(resources, f"the template guarantees more than its max: {over}")
    properties = {key: value for key, value in properties.items() if value}
    if not (apps or properties or guaranteed or most):
        return None
    return Template(
        guaranteed=guaranteed if any(guaranteed.values()) else {},
        max=_unless_all_zero(most, resources["max"], warn),
        max_applications=apps,
        properties=properties,
    )
