"""The tables of `queues`, `apps` and `nodes`."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import TypeVar

from rich.console import RenderableType

from moorage_api.quantity import CPU, DEVICE_CLASS, human_quantity, is_bytes
from moorage_api.times import format_moment
from moorage_api.v1.accelerators_pb2 import AcceleratorModel
from moorage_api.v1.query_pb2 import ApplicationInfo, InstanceUsage, NodeInfo, QueueInfo
from moorage_cli.look.text import Cell, duration, estimate, literal, show, table

Item = TypeVar("Item", QueueInfo, ApplicationInfo, NodeInfo, AcceleratorModel)

_LONGEST_RESOURCE_NAME = 18


def show_by_partition(
    items: Sequence[Item], render: Callable[[list[Item]], list[RenderableType]], nothing: str
) -> None:
    """Partitions are named only when there are several."""
    groups = {name: list(group) for name, group in groupby(items, lambda item: item.partition)}
    parts: list[RenderableType] = []
    for name, group in groups.items():
        if len(groups) > 1:
            parts.append(literal(f"Partition {name}", "bold underline"))
        parts += render(group)
    show(*parts or [nothing])


def queue_tables(queues: list[QueueInfo]) -> list[RenderableType]:
    headings = ["QUEUE", "APPS", "WAITING", "RESOURCE", "USED", "GUARANTEED", "MAX"]
    return [table(headings, map(_queue_row, queues))]


def _queue_row(queue: QueueInfo) -> list[Cell]:
    name = queue.path + ("" if queue.state == "Active" else f" ({queue.state.lower()})")
    # The root's maximum is the whole cluster, whose count of pod slots is only noise here.
    limited = [name for name in queue.max if queue.parent or name != "pods"]
    taken = [name for name in queue.used if name != "pods"]
    resources = sorted({*limited, *taken, *queue.guaranteed})

    def column(amounts: Mapping[str, float], absent: str) -> list[str]:
        return [human_quantity(r, amounts[r]) if r in amounts else absent for r in resources]

    return [
        name,
        str(queue.applications),
        str(queue.pending_pods),
        [_short(resource) for resource in resources],
        column({**queue.used, **queue.exact_used}, "0"),
        column(queue.guaranteed, "-"),
        column(queue.max, "-"),
    ]


def application_tables(applications: list[ApplicationInfo], now: float) -> list[RenderableType]:
    headings = ["APPLICATION", "QUEUE", "STATE", "PODS", "AGE", "EST. START"]
    rows = [
        [
            app.owner,
            app.queue_name,
            app.state,
            f"{app.running_pods}/{app.running_pods + app.pending_pods}",
            duration(now - app.submitted),
            estimate(app.estimated_start, now) if app.HasField("estimated_start") else "-",
        ]
        for app in applications
    ]
    parts: list[RenderableType] = [table(headings, rows, names=2)]
    usage = [[app.owner, *row] for app in applications for row in usage_rows(app.usage)]
    if usage:
        headings = ["APPLICATION", "INSTANCE TYPE", "RESOURCE-SECONDS"]
        parts.append(table(headings, usage, names=3))
    return parts


def usage_rows(usage: Iterable[InstanceUsage]) -> Iterator[list[str]]:
    for entry in usage:
        amounts = sorted(item for item in entry.resource_seconds.items() if item[0] != "pods")
        text = " ".join(f"{_short(name)}={_resource_seconds(name, n)}" for name, n in amounts)
        yield [entry.instance_type or "(none)", text]


def _resource_seconds(name: str, amount: float) -> str:
    if is_bytes(name):
        return human_quantity(name, round(amount))
    return f"{amount / 1000 if name == CPU else amount:.1f}".removesuffix(".0")


def node_tables(nodes: list[NodeInfo]) -> list[RenderableType]:
    headings = ["NODE", "TYPE", "STATE", "PODS", "CPU", "MEMORY", "DEVICES"]
    return [table(headings, map(_node_row, nodes), names=2)]


def _node_row(node: NodeInfo) -> list[Cell]:
    def use(name: str) -> str:
        amounts = (node.exact_used.get(name) or node.used.get(name, 0), node.capacity.get(name, 0))
        return "/".join(human_quantity(name, amount) for amount in amounts)

    devices = sorted(
        name
        for name, amount in node.capacity.items()
        if amount and name not in (CPU, "pods") and not is_bytes(name)
    )
    return [
        node.name,
        node.instance_type or "-",
        _node_state(node),
        str(node.pods),
        use(CPU),
        use("memory"),
        [f"{_without_domain(name)} {use(name)}" for name in devices] or "-",
    ]


def _without_domain(name: str) -> str:
    return _short(name if name.startswith(DEVICE_CLASS) else name.rpartition("/")[2])


def _node_state(node: NodeInfo) -> Cell:
    state = "cordoned" if not node.schedulable else "reserved" if node.reserved else "open"
    state = "not ready" if node.not_ready else state
    if not node.maintenance:
        return state
    first = node.maintenance[0]
    if first.start <= time.time():
        return ["maintenance until", format_moment(first.end)]
    return [state, "maintenance from", format_moment(first.start)]


def _short(resource: str) -> str:
    """The end of a long name is what tells it from others, but the start of a device class's."""
    if (name := resource.removeprefix(DEVICE_CLASS)) != resource:
        fits = len(name) <= _LONGEST_RESOURCE_NAME
        return name if fits else name[: _LONGEST_RESOURCE_NAME - 1] + "…"
    if len(resource) <= _LONGEST_RESOURCE_NAME:
        return resource
    return "…" + resource[1 - _LONGEST_RESOURCE_NAME :]
