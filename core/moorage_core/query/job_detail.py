"""Where one application's pods are."""

from heapq import nsmallest
from math import inf

from msgspec import Struct

from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Application, Ask, Node
from moorage_core.query.applications import finish_time
from moorage_core.query.history import pod_name
from moorage_core.query.node_map import domains_of, map_levels, natural
from moorage_core.query.slices import Sliced, batches

PODS_LISTED = 8


class JobDetail(Struct):
    racks: list[tuple[str, list[str]]]  # each with the nodes that have pods or holds of its parts
    pods: list[tuple[str, str, str]]  # key, name and node; those that wait come first
    started: float
    ends: float  # infinite, and so null, if a pod declares no limit


def parts_of(s: Scheduler, app: Application) -> Sliced[list[Application]]:
    """Each pod of a queued Deployment is an application. This gives it and the unfinished rest."""
    parts = [app]
    for apps in batches(s.partition.applications.values() if len(app.owners) > 1 else (), 500):
        same = (each for each in apps if each.owners[1:] == app.owners[1:])
        parts += (each for each in same if each is not app and not finish_time(each))
        yield
    return parts


def job_detail(s: Scheduler, app: Application) -> Sliced[JobDetail]:
    nodes: set[Node] = set()
    pods: list[Ask] = []
    started, ends = inf, 0.0
    for asks in batches(app.asks.values()):
        for ask in asks:
            if ask.binding:
                nodes.add(ask.binding.node)
                started, ends = min(started, ask.binding.bind_time), max(ends, ask.end)
        pods = nsmallest(PODS_LISTED, [*pods, *(ask for ask in asks if not ask.hold)], key=_order)
        yield
    for parts in batches((yield from parts_of(s, app))):
        nodes.update(ask.binding.node for p in parts for ask in p.asks.values() if ask.binding)
        yield
    racks: dict[str, list[str]] = {}
    levels = map_levels(s)
    for node in sorted(nodes, key=lambda node: natural(node.name)):
        racks.setdefault(" / ".join(filter(None, domains_of(node, levels))), []).append(node.name)
    return JobDetail(
        sorted(racks.items(), key=lambda rack: natural(rack[0])),
        [(ask.key, pod_name(ask), ask.binding.node.name if ask.binding else "") for ask in pods],
        started,
        ends,
    )


def _order(ask: Ask) -> tuple[bool, int]:
    return ask.binding is not None, ask.serial
