"""Jobs and nodes as the simulator's two files."""

import csv
import io
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from math import ceil, inf

import msgspec
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from moorage_api.v1.query_pb2 import NodeInfo
from moorage_api.v1.usage_pb2 import JobPods, JobRun
from moorage_cli.simulate.details import NODE_COLUMNS, POD_COLUMNS
from moorage_cli.simulate.jobs import MODEL_LABEL
from moorage_cli.simulate.sheet import as_cell
from moorage_cli.simulate.trace import GPU
from moorage_core.jobs.job import MAX_MEMBERS
from moorage_shim.kube.meta import parse_time
from moorage_shim.kube.objects import Node
from moorage_shim.record.layout import DAY
from moorage_shim.translate.maintenance import MAINTENANCE, windows_of

Cells = dict[str, object]

_NODE_COLUMNS = ("sn", "cpu_milli", "memory_mib", "gpu", "model", *NODE_COLUMNS)
_POD_COLUMNS = (
    *("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"),
    *("creation_time", "scheduled_time", "deletion_time", "group", "queue", "max_runtime"),
    *POD_COLUMNS,
)


class _Write(msgspec.Struct, rename="camel"):
    time: str = ""
    fields_v1: msgspec.Raw = msgspec.Raw()


class _Writes(msgspec.Struct, rename="camel"):
    managed_fields: tuple[_Write, ...] = ()


class _Managed(msgspec.Struct):
    metadata: _Writes


def chosen(runs: Iterable[JobRun], since: float) -> list[JobRun]:
    """Each job once, the oldest first. One that could never start, for its size, is left out."""
    unique = {(run.name, run.started // 1): run for run in sorted(runs, key=lambda run: run.ended)}
    return sorted(
        (
            run
            for run in unique.values()
            if not 0 < run.ended < since
            and (run.started or sum(each.count for each in run.pod_sets) <= MAX_MEMBERS)
        ),
        key=lambda run: (run.created, run.started, run.name),
    )


def first_seen(
    known: Iterable[NodeInfo], objects: Mapping[str, Node], used: Mapping[str, int]
) -> dict[str, float]:
    """When each instance type came: with its oldest node, unless it was `used` on an earlier day.

    Nodes that have gone are not known, so those of a type stand for all that it has had.
    """
    came: dict[str, float] = {}
    for info in known:
        created = parse_time((objects.get(info.name) or Node()).metadata.creation_timestamp)
        came[info.instance_type] = min(created, came.get(info.instance_type, created))
    return {kind: time for kind, time in came.items() if used.get(kind, inf) >= time // DAY}


def windows_set_at(node: bytes) -> float:
    """When the manager of that annotation last wrote the node, which is all that is kept."""
    times = (
        parse_time(each.time)
        for each in msgspec.json.decode(node, type=_Managed).metadata.managed_fields
        if f'"f:{MAINTENANCE}"'.encode() in bytes(each.fields_v1)
    )
    return min(times, default=0)


def nodes_file(
    known: Iterable[NodeInfo],
    objects: Mapping[str, Node],
    came: Mapping[str, float],
    annotated: Mapping[str, float],
) -> str:
    """The core's capacities count devices, and only the objects have labels and taints."""

    def cells(info: NodeInfo) -> Cells:
        node = objects.get(info.name) or Node()
        labels = node.metadata.labels
        return {
            "sn": info.name,
            "gpu": info.capacity.get(GPU, 0),
            "model": info.instance_type or labels.get(MODEL_LABEL, ""),
            "join_time": round(came.get(info.instance_type, 0)) or "",
            "labels": _json(labels),
            "taints": _json([(each.key, each.value, each.effect) for each in node.spec.taints]),
            "maintenance": _json([(each.start, each.end) for each in windows_of(node.metadata)[0]]),
            "maintenance_set_time": round(annotated.get(info.name, 0)) or "",
            **_amounts(info.capacity),
        }

    return _csv(_NODE_COLUMNS, map(cells, known))


def pods_file(runs: Iterable[JobRun], since: float, now: float, offered: Collection[str]) -> str:
    """A resource that is not `offered` by any node is left out, or its jobs would never run."""

    def rows() -> Iterator[Cells]:
        seen: Counter[str] = Counter()
        for run in runs:
            seen[run.name] += 1
            name = run.name if seen[run.name] == 1 else f"{run.name}~{seen[run.name]}"
            pods = [cells for each in run.pod_sets for cells in [_pod(each, offered)] * each.count]
            job = _job(run, since, now) | {"group": name if len(pods) > 1 else ""}
            for index, pod in enumerate(pods):
                yield job | pod | {"name": f"{name}/{index}" if len(pods) > 1 else name}

    return _csv(_POD_COLUMNS, rows())


def _job(run: JobRun, since: float, now: float) -> Cells:
    """What it had run before `since` is cut off."""
    created, started = max(run.created, since), max(run.started, run.created, since)
    if run.started:
        runtime = max(run.runtime - max(since - run.started, 0), 0)
    else:
        runtime = run.max_runtime or max(now - created, 0)
    return {
        "creation_time": f"{created:.4f}",
        "scheduled_time": f"{started:.4f}" if run.started else "",
        "deletion_time": f"{started + runtime:.4f}",
        "queue": run.queue,
        "max_runtime": f"{run.max_runtime:.4f}" if run.max_runtime else "",
        "user": run.user,
        "namespace": run.name.rpartition("/")[0],
        "local_queue": run.local_queue,
        "priority": run.priority,
    }


def _pod(pods: JobPods, offered: Collection[str]) -> Cells:
    requests = {name: amount for name, amount in pods.requests.items() if name in offered}
    gpus = pods.requests.get(GPU, 0)
    return {
        "num_gpu": ceil(gpus),
        "gpu_milli": min(round(gpus * 1000), 1000),
        "rules": _message(pods.constraints) if pods.HasField("constraints") else "",
        "topology": _message(pods.topology) if pods.HasField("topology") else "",
        **_amounts(requests),
    }


def _amounts(amounts: Mapping[str, float]) -> Cells:
    others = {name: ceil(amounts[name]) for name in sorted(amounts)}
    cpu, memory = others.pop("cpu", 0), others.pop("memory", 0)
    for name in (GPU, "pods"):
        others.pop(name, None)
    mib = f"{memory / 2**20:.7f}".rstrip("0").rstrip(".")
    return {"cpu_milli": cpu, "memory_mib": mib, "resources": _json(others)}


def _message(message: Message) -> str:
    return _json(MessageToDict(message, preserving_proto_field_name=True)) or "{}"


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=True) if value else ""


def _csv(columns: Collection[str], rows: Iterable[Cells]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({k: as_cell(v) if isinstance(v, str) else v for k, v in row.items()})
    return text.getvalue()
