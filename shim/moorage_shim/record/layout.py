"""The stored form, version 1.

The *head* has the totals, today's rows and the latest jobs. Earlier days and jobs are chunks in two
rings of *pages*, where a new page takes the place of the oldest. So the record has a fixed number
of objects, each of a bounded size. A chunk counts once the head does, and is made only from what a
stored head had. Writing it again therefore changes nothing, whoever does so.
"""

import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

import msgspec

from moorage_api.errors import MoorageError
from moorage_shim.kube.meta import Meta
from moorage_shim.translate.queue_file import FORMAT, ConfigMap

T = TypeVar("T")

VERSION = "1"
DAY = 86_400
MAX_PAYLOAD = 376 * 1024
"""In base64, with its metadata, that is an object of under 512 KiB."""
_MAX_UNPACKED = 64 * 2**20
_KEY = "record"


class Ring(NamedTuple):
    """deploy/chart/templates/scheduler-rbac.yaml names each page."""

    kind: str
    pages: int

    def name(self, record: str, page: int) -> str:
        return f"{record}-{self.kind}-{page % self.pages}"


DAYS, JOBS = Ring("days", 72), Ring("jobs", 24)


class Row(NamedTuple):
    queue: str
    user: str
    instance_type: str
    flavor: str


Seconds = tuple[float, float, float]  # of GPUs, cores and GiB


class Day(msgspec.Struct):
    """By column, which packs far better than by row."""

    day: int = 0  # since the epoch, in UTC
    scale: int = 1  # the amounts are in so many parts of a second
    names: tuple[list[str], list[str], list[str], list[str]] = ([], [], [], [])
    amounts: tuple[list[int], list[int], list[int]] = ([], [], [])

    @classmethod
    def of(cls, day: int, rows: Iterable[tuple[Row, Seconds]], scale: int) -> "Day":
        made = cls(day, scale, ([], [], [], []), ([], [], []))
        for row, seconds in sorted(rows):
            for names, name in zip(made.names, row, strict=True):
                names.append(name)
            for amounts, amount in zip(made.amounts, seconds, strict=True):
                amounts.append(min(round(amount * scale), 2**63))
        return made

    def __post_init__(self) -> None:
        if self.scale < 1 or len({len(each) for each in (*self.names, *self.amounts)}) > 1:
            raise ValueError("its columns do not match")

    def rows(self) -> Iterator[tuple[Row, Seconds]]:
        scale = self.scale
        for row, gpus, cores, gib in zip(map(Row, *self.names), *self.amounts, strict=True):
            yield row, (gpus / scale, cores / scale, gib / scale)


class Position(msgspec.Struct, frozen=True):
    """How far a ring has been filled."""

    page: int = 0
    chunks: int = 0


class Head(msgspec.Struct):
    totals: bytes = b""  # a moorage.v1.UsageTotals
    today: Day = msgspec.field(default_factory=Day)
    latest: bytes = b""  # a moorage.v1.JobRuns
    days: Position = Position()
    jobs: Position = Position()
    pods_version: str = ""  # a watch on pods from there shows all that is not counted yet


class Page(msgspec.Struct):
    number: int
    chunks: dict[int, bytes] = {}
    """By their numbers. Each is packed: a `Day`, or the bytes of a moorage.v1.JobRuns."""


def pack(value: object) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(value))


def unpack(data: bytes, shape: type[T], source: str) -> T:
    try:
        return msgspec.msgpack.decode(
            zlib.decompressobj().decompress(data, _MAX_UNPACKED), type=shape
        )
    except (zlib.error, msgspec.DecodeError) as error:
        raise damaged(source, error) from None


def damaged(source: str, cause: object) -> MoorageError:
    return MoorageError(f"the usage record in ConfigMap {source} is damaged: {cause}")


def manifest(name: str, payload: bytes, over: Meta | None) -> dict[str, object]:
    """It is written only over that version of the object, or where there is none."""
    was = {"resourceVersion": over.resource_version, "uid": over.uid} if over else {}
    metadata = {"name": name, "annotations": {FORMAT: VERSION}, "resourceVersion": "1", **was}
    kind = {"apiVersion": "v1", "kind": "ConfigMap"}
    return {**kind, "metadata": metadata, "binaryData": {_KEY: payload}}


def content(config_map: ConfigMap, shape: type[T]) -> T:
    meta = config_map.metadata
    if (version := meta.annotations.get(FORMAT)) != VERSION:
        raise MoorageError(
            f"ConfigMap {meta.key} is not a usage record of format {VERSION}"
            + (f": its format is {version[:20]!r}" if version else "")
        )
    return unpack(config_map.binary_data.get(_KEY, b""), shape, meta.key)
