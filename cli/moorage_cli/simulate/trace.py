"""The simulator's two files: the columns of Alibaba's GPU trace, and a few more."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from moorage_cli.simulate import details
from moorage_cli.simulate.details import NO_DETAILS, NODE_COLUMNS, POD_COLUMNS, Details
from moorage_cli.simulate.sheet import Row, column_name, read_rows
from moorage_core.model import Taint
from moorage_core.model.node import Window

GPU = "nvidia.com/gpu"
RACK = "rack"
MAX_LEVELS = 15
WHOLE_GPU = 1000
MAX_SHARED_GPUS = 128  # on one node
_LEVEL_COLUMNS = ("required_topology", "preferred_topology")
_SWITCH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_MIB = 2**20
_MAX_MIB = 2**42


@dataclass(frozen=True, slots=True)
class TraceNode:
    name: str
    capacity: dict[str, int]
    model: str
    #: By column, the rack or other domain that it is in.
    domains: dict[str, str] = field(default_factory=dict)
    #: GPUs that pods may share. They are devices, and not in `capacity`.
    shared_gpus: int = 0
    labels: dict[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    joins: float = 0.0
    windows: tuple[Window, ...] = ()
    windows_set: float = 0.0


@dataclass(frozen=True, slots=True)
class TracePod:
    name: str
    requests: tuple[tuple[str, int], ...]
    models: tuple[str, ...]  # empty allows any node
    created: float
    runtime: float
    group: str = ""
    queue: str = ""
    max_runtime: float = 0.0
    #: Columns of the nodes file.
    required: str = ""
    preferred: str = ""
    #: Thousandths of one GPU, which is then not in `requests`.
    share: int = 0
    movable: bool | None = None
    details: Details = NO_DETAILS


def read_nodes(
    path: Path, levels: Collection[str] = (), share_gpus: bool = False
) -> list[TraceNode]:
    """`levels` are the columns that pods name. A column `rack` is read in any case."""
    lines: dict[str, int] = {}
    required = tuple(dict.fromkeys(("sn", "cpu_milli", "memory_mib", "gpu", *levels)))
    return [
        TraceNode(
            _new_name(row, "sn", lines),
            _amounts(row, 0 if share_gpus else row.count("gpu", 0)),
            row.optional("model"),
            {name: row.optional(name) for name in row.cells if name in (*levels, RACK)},
            _shared_gpus(row) if share_gpus else 0,
            labels=details.labels_of(row),
            taints=details.taints_of(row),
            joins=row.number("join_time") or 0.0,
            windows=details.windows_of(row),
            windows_set=row.number("maintenance_set_time") or 0.0,
        )
        for row in read_rows(path, required, ("model", RACK, *NODE_COLUMNS))
    ]


def read_pods(path: Path, share_gpus: bool = False) -> list[TracePod]:
    required = ("name", "cpu_milli", "memory_mib", "num_gpu", "creation_time", "deletion_time")
    optional = ("gpu_milli", "gpu_spec", "scheduled_time", "group", "queue", "max_runtime")
    lines: dict[str, int] = {}
    queues: dict[str, str] = {}
    asked: dict[tuple[str, str], str] = {}
    levels: set[str] = set()
    pods = []
    for row in read_rows(path, required, (*optional, "movable", *_LEVEL_COLUMNS, *POD_COLUMNS)):
        pod = _pod(row, _new_name(row, "name", lines), share_gpus)
        if pod.group and queues.setdefault(pod.group, pod.queue) != pod.queue:
            cause = f"group {pod.group!r} is in queue {queues[pod.group]!r} on an earlier line"
            raise row.error("queue", cause)
        for column, level in zip(_LEVEL_COLUMNS, (pod.required, pod.preferred), strict=True):
            if level and pod.group and asked.setdefault((pod.group, column), level) != level:
                cause = f"group {pod.group!r} has {asked[pod.group, column]!r} on an earlier line"
                raise row.error(column, cause)
            levels.update([level] if level else [])
            if len(levels) > MAX_LEVELS:
                raise row.error(column, f"the pods name more than {MAX_LEVELS} different columns")
        pods.append(pod)
    return pods


def levels_named(pods: list[TracePod]) -> list[str]:
    return sorted({level for pod in pods for level in (pod.required, pod.preferred)} - {""})


def _pod(row: Row, name: str, share_gpus: bool) -> TracePod:
    created, scheduled = row.required("creation_time"), row.number("scheduled_time")
    runtime = row.required("deletion_time") - (created if scheduled is None else scheduled)
    if runtime < 0:
        began = "creation_time" if scheduled is None else "scheduled_time"
        raise row.error("deletion_time", f"it is earlier than {began}")
    gpus = row.count("num_gpu", 0) or int(bool(row.number("gpu_milli")))
    share = _share(row) if share_gpus and gpus == 1 else 0  # or else it takes a whole one
    models = {model.strip() for model in row.optional("gpu_spec").split("|")} - {""}
    required, preferred = (column_name(row.optional(column)) for column in _LEVEL_COLUMNS)
    return TracePod(
        name,
        tuple(sorted(_amounts(row, 0 if share else gpus).items())),
        tuple(sorted(models)),
        created,
        runtime,
        row.optional("group"),
        row.optional("queue").lower(),
        row.number("max_runtime") or 0.0,
        required,
        preferred,
        share,
        _movable(row),
        details.details_of(row),
    )


def _shared_gpus(row: Row) -> int:
    if (count := row.count("gpu", 0)) > MAX_SHARED_GPUS:
        raise row.error("gpu", f"with --share-gpus a node has at most {MAX_SHARED_GPUS}")
    return count


def _share(row: Row) -> int:
    """Zero for a whole GPU."""
    if (share := row.count("gpu_milli", 0)) > WHOLE_GPU:
        raise row.error("gpu_milli", f"a share of one GPU is at most {WHOLE_GPU}")
    return share % WHOLE_GPU


def _movable(row: Row) -> bool | None:
    text = row.optional("movable").lower()
    if text and text not in _SWITCH:
        raise row.error("movable", f"{row.text('movable')[:40]!r} is neither true nor false")
    return _SWITCH.get(text)


def _amounts(row: Row, gpus: int) -> dict[str, int]:
    memory = row.required("memory_mib")
    if memory > _MAX_MIB:
        raise row.error("memory_mib", f"it is over the limit of {_MAX_MIB}")
    amounts = {"cpu": row.count("cpu_milli"), "memory": round(memory * _MIB), GPU: gpus}
    amounts = details.other_resources(row) | amounts
    return {name: amount for name, amount in amounts.items() if amount}


def _new_name(row: Row, column: str, lines: dict[str, int]) -> str:
    name = row.text(column)
    if not name:
        raise row.error(column, "a name is needed here")
    if name.removesuffix(":") in ("Total", "TOTAL", "Sum", "Grand Total"):
        raise row.error(column, f"{name!r} looks like a spreadsheet's row of sums: delete it")
    if lines.setdefault(name, row.line) != row.line:
        raise row.error(column, f"{name!r} is on line {lines[name]} already")
    return name
