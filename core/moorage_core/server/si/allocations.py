"""The allocation stream's requests as commands. This is the path of every pod."""

from collections.abc import Mapping
from typing import NamedTuple

from moorage_api.si import si_pb2 as si
from moorage_core.engine.commands import PutAsk, ReleaseAsk
from moorage_core.model import NO_LABELS, Ask, AskState, Labels
from moorage_core.server.duplex import BadItem
from moorage_core.server.si.manager import Manager
from moorage_core.server.si.resources import shape_of

_LABEL_PREFIX = "kubernetes.io/label/"

# The core started these releases, so what the client sends is the confirmation.
_CONFIRMATIONS = (si.TIMEOUT, si.PREEMPTED_BY_SCHEDULER, si.PLACEHOLDER_REPLACED)


class _Tags(NamedTuple):
    foreign: bool = False
    required_node: str = ""
    created: float = 0.0
    name: str = ""
    labels: Labels = NO_LABELS


_NO_TAGS = _Tags()


def put_allocation(manager: Manager, item: si.Allocation, now: float) -> None:
    partition = manager.partition(item.partitionName)
    key, application, node = item.allocationKey, item.applicationID, item.nodeID
    group, placeholder, policy = item.taskGroupName, item.placeholder, item.preemptionPolicy
    tags = item.allocationTags
    foreign, required_node, created, name, labels = _read_tags(tags) if tags else _NO_TAGS
    shape = shape_of(item.resourcePerAlloc, required_node)
    if foreign:
        if not node:
            raise BadItem("a foreign allocation must name its node")
        application = ""
    elif not application:
        raise BadItem("the allocation names no application")
    elif not shape.requests:
        raise BadItem("the allocation asks for no resources")
    elif placeholder and not group:
        raise BadItem("a placeholder must name its task group")
    if (known := partition.asks.get(key)) is not None:
        group, placeholder = known.pod_set, known.placeholder  # Its part in a gang is settled.
    was_bound = node and _is_bound(known)
    command = PutAsk(
        key,
        application,
        shape,
        item.priority,
        created,
        node,
        labels=labels,
        name=name,
        pod_set=group,
        may_preempt=policy.allowPreemptOther,
        spare=not policy.allowPreemptSelf,
        originator=item.originator,
        placeholder=placeholder,
        known_node_only=True,
        partition=partition.name,
    )
    if node and not was_bound:
        manager.loop.flush()
    manager.engine.apply(command, now)
    if node and application and not was_bound and _is_bound(ask := partition.asks.get(key)):
        assert ask is not None
        manager.answers.allocated(partition.name, ask)  # A recovered allocation is echoed.


def release_allocation(manager: Manager, item: si.AllocationRelease, now: float) -> None:
    partition = manager.partition(item.partitionName)
    key, application, why = item.allocationKey, item.applicationID, item.terminationType
    if key:
        ask = partition.asks.get(key)
        if ask is None or (ask.app.id if ask.app else "") != application:
            return
        if why in (si.TIMEOUT, si.PLACEHOLDER_REPLACED) and not _is_bound(ask):
            return  # What timed out while it waited has gone already: this is a newer ask.
    elif application not in partition.applications:
        return
    confirm = bool(application) and why not in _CONFIRMATIONS
    command = ReleaseAsk(key, application, confirm=confirm, partition=partition.name)
    manager.engine.apply(command, now)


def seconds_in(tag: str) -> float:
    """A tag's time in whole seconds since the epoch; zero, which means now, if it has none."""
    return float(tag) if tag.isascii() and tag.isdigit() and len(tag) < 12 else 0.0


def _is_bound(ask: Ask | None) -> bool:
    return ask is not None and ask.state is AskState.BOUND


def _read_tags(wire: Mapping[str, str]) -> _Tags:
    labels = {
        key.removeprefix(_LABEL_PREFIX): wire[key] for key in wire if key.startswith(_LABEL_PREFIX)
    }
    return _Tags(
        "foreign" in wire,
        wire.get("yunikorn.apache.org/requiredNode", ""),
        seconds_in(wire.get("creationTime", "")),
        wire.get("kubernetes.io/meta/podName", ""),
        Labels.of(wire.get("kubernetes.io/meta/namespace", ""), labels),
    )
