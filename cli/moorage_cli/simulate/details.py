"""The columns that `moorage history` adds to a trace. Those that have a structure hold JSON."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, TypeVar

import msgspec
from google.protobuf import json_format

from moorage_api.times import MAX_WINDOWS
from moorage_api.v1.constraints_pb2 import Constraints
from moorage_api.v1.topology_pb2 import TopologyRequest
from moorage_cli.simulate.sheet import MAX_NUMBER, Row
from moorage_core.model import Taint
from moorage_core.model.node import Window

T = TypeVar("T")

POD_COLUMNS = ("user", "namespace", "local_queue", "priority", "resources", "rules", "topology")
NODE_COLUMNS = ("join_time", "resources", "labels", "taints", "maintenance", "maintenance_set_time")
_Name = Annotated[str, msgspec.Meta(min_length=1)]
_Resources = dict[_Name, Annotated[int, msgspec.Meta(ge=0, le=1000 * MAX_NUMBER)]]
_Time = Annotated[float, msgspec.Meta(ge=0, le=MAX_NUMBER)]


@dataclass(frozen=True, slots=True)
class Details:
    user: str = "simulator"
    namespace: str = ""
    local_queue: str = ""
    priority: int = 0
    rules: bytes = b""  # a moorage.v1.Constraints
    topology: bytes | None = None  # a moorage.v1.TopologyRequest


NO_DETAILS = Details()


def details_of(row: Row) -> Details:
    if row.cells.keys().isdisjoint(POD_COLUMNS):
        return NO_DETAILS
    return Details(
        row.optional("user") or NO_DETAILS.user,
        row.optional("namespace"),
        row.optional("local_queue"),
        _priority(row),
        _message(row, "rules") or b"",
        _message(row, "topology"),
    )


def other_resources(row: Row) -> dict[str, int]:
    return _json(row, "resources", _Resources) or {}


def labels_of(row: Row) -> dict[str, str]:
    return _json(row, "labels", dict[str, str]) or {}


def taints_of(row: Row) -> tuple[Taint, ...]:
    return _json(row, "taints", tuple[Taint, ...]) or ()


def windows_of(row: Row) -> tuple[Window, ...]:
    spans = _json(row, "maintenance", list[tuple[_Time, _Time]]) or []
    if len(spans) > MAX_WINDOWS:
        raise row.error("maintenance", f"a node has at most {MAX_WINDOWS} windows")
    if any(end <= start for start, end in spans):
        raise row.error("maintenance", "a window must end after it starts")
    return tuple(Window(*span) for span in sorted(set(spans)))


def _priority(row: Row) -> int:
    """Other traces have a column of this name with words in it, which count as zero."""
    text = row.optional("priority")
    if not any(map(str.isdigit, text)) or text[0].isalpha():
        return 0
    unsigned = text.removeprefix("-").removeprefix("\N{MINUS SIGN}")
    size = replace(row, cells={"priority": unsigned}).count("priority")
    if not -(2**31) <= (priority := size if unsigned == text else -size) < 2**31:
        raise row.error("priority", f"{text[:40]} does not fit in 32 bits")
    return priority


def _is_json(row: Row, column: str) -> bool:
    """A column of the same name in another trace is passed over, as any unknown one is."""
    return row.text(column).startswith(("{", "["))


def _json(row: Row, column: str, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(row.text(column), type=shape) if _is_json(row, column) else None
    except (msgspec.DecodeError, RecursionError) as error:
        raise row.error(column, str(error)) from None


def _message(row: Row, column: str) -> bytes | None:
    try:
        return _serialised(column, row.text(column)) if _is_json(row, column) else None
    except (json_format.ParseError, RecursionError) as error:
        raise row.error(column, " ".join(str(error).split())[:200]) from None


@lru_cache(maxsize=1024)
def _serialised(column: str, text: str) -> bytes:
    empty = Constraints() if column == "rules" else TopologyRequest()
    return json_format.Parse(text, empty).SerializeToString(deterministic=True)
