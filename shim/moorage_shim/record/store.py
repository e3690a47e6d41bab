"""Adding a report to the record, and reading the record back."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import TypeVar

import structlog
from google.protobuf.message import DecodeError, Message

from moorage_api.errors import MoorageError
from moorage_api.v1 import usage_pb2 as pb
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import NotFoundError
from moorage_shim.kube.meta import Meta
from moorage_shim.record import layout
from moorage_shim.record.layout import (
    DAY,
    DAYS,
    JOBS,
    Day,
    Head,
    Page,
    Position,
    Ring,
    Row,
    Seconds,
)
from moorage_shim.translate.queue_file import CONFIG_MAPS, ConfigMap

M = TypeVar("M", bound=Message)

OTHER = "(other)"
JOB_BYTES_IN_HEAD = 32 * 1024
MAX_PACKED_JOBS = 96 * 1024
_THOUSANDTHS = 1000

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Stored:
    """One version of the head."""

    head: Head
    totals: pb.UsageTotals
    meta: Meta | None = None  # None if there is no such object yet
    size: int = 0

    @classmethod
    def of(cls, config_map: ConfigMap) -> "Stored":
        head, meta = layout.content(config_map, Head), config_map.metadata
        size = sum(map(len, config_map.binary_data.values()))
        return cls(head, _parsed(pb.UsageTotals, head.totals, meta.key), meta, size)


class Store:
    def __init__(self, client: KubeClient, namespace: str, name: str) -> None:
        self._client, self._namespace, self._name = client, namespace, name
        self._key = f"{namespace}/{name}"

    async def add(self, stored: Stored, report: pb.UsageReport, pods_version: str = "") -> None:
        """Raises `ConflictError` unless `stored` is still the head."""
        old, day = stored.head, int(report.since // DAY)
        head = Head(report.totals.SerializeToString(), days=old.days, jobs=old.jobs)
        head.pods_version = pods_version
        rows, latest = dict(old.today.rows()), old.latest
        if rows and old.today.day != day:
            chunk = layout.pack(Day.of(old.today.day, rows.items(), scale=1))
            head.days, rows = await self._append(DAYS, old.days, chunk), {}
        if len(latest) > JOB_BYTES_IN_HEAD:
            head.jobs, latest = await self._append(JOBS, old.jobs, layout.pack(latest)), b""
        head.latest = latest + _within_limit(list(report.jobs))  # which joins the two lists
        for each in report.rows:
            row = Row(each.queue, each.user, each.instance_type, each.flavor)
            _add(rows, row, (each.gpu_seconds, each.core_seconds, each.gib_seconds))
        while True:
            head.today = Day.of(day, rows.items(), _THOUSANDTHS)
            if len(payload := layout.pack(head)) <= layout.MAX_PAYLOAD:
                break
            rows = _fewer(rows)
        await self._write(self._name, payload, stored.meta)

    async def head(self) -> Stored | None:
        found = await self._get(self._name)
        return Stored.of(found) if found else None

    async def days(self, head: Head) -> AsyncIterator[Day]:
        """The newest first."""
        yield head.today
        async for chunk in self._chunks(DAYS, head.days):
            yield layout.unpack(chunk, Day, self._key)

    async def jobs(self, head: Head) -> AsyncIterator[pb.JobRuns]:
        """Those that ended last come first."""
        yield _parsed(pb.JobRuns, head.latest, self._key)
        async for chunk in self._chunks(JOBS, head.jobs):
            yield _parsed(pb.JobRuns, layout.unpack(chunk, bytes, self._key), self._key)

    async def _chunks(self, ring: Ring, end: Position) -> AsyncIterator[bytes]:
        for number in range(end.page, max(end.page - ring.pages, -1), -1) if end.chunks else ():
            found = await self._get(name := ring.name(self._name, number))
            if found is None:
                log.warning("a page of the usage record is missing", config_map=name)
            elif (page := layout.content(found, Page)).number == number:
                for index in sorted(page.chunks, reverse=True):
                    if index < end.chunks:
                        yield page.chunks[index]

    async def _append(self, ring: Ring, end: Position, chunk: bytes) -> Position:
        for number in (end.page, end.page + 1):
            found = await self._get(name := ring.name(self._name, number))
            page = layout.content(found, Page) if found else Page(number)
            if page.number != number:
                page = Page(number)
            if page.chunks.get(end.chunks) != chunk:
                # Any later ones are left from before the head was deleted, or restored.
                earlier = {index: each for index, each in page.chunks.items() if index < end.chunks}
                page.chunks = {**earlier, end.chunks: chunk}
                if len(payload := layout.pack(page)) > layout.MAX_PAYLOAD and earlier:
                    continue
                await self._write(name, payload, found.metadata if found else None)
            return Position(number, end.chunks + 1)
        raise layout.damaged(self._key, "a page that should be new is full")

    async def _get(self, name: str) -> ConfigMap | None:
        try:
            return await self._client.get(CONFIG_MAPS.path(self._namespace, name), ConfigMap)
        except NotFoundError:
            return None

    async def _write(self, name: str, payload: bytes, over: Meta | None) -> None:
        path = CONFIG_MAPS.path(self._namespace, name)
        await self._client.apply(path, layout.manifest(name, payload, over))


def _parsed(kind: type[M], data: bytes, source: str) -> M:
    try:
        return kind.FromString(data)
    except DecodeError as error:
        raise layout.damaged(source, error) from None


def _add(rows: dict[Row, Seconds], row: Row, more: Seconds) -> None:
    gpus, cores, gib = rows.get(row, (0, 0, 0))
    rows[row] = (gpus + more[0], cores + more[1], gib + more[2])


def _fewer(rows: dict[Row, Seconds]) -> dict[Row, Seconds]:
    """The smaller half lose their users' names, or failing that all their names."""
    if len(rows) < 2:
        raise MoorageError("the totals of the usage record are too large to store")
    ordered = sorted(rows.items(), key=lambda item: item[1], reverse=True)
    half = (len(ordered) - 1) // 2
    by_queue = {row._replace(user=OTHER) for row, _ in ordered[half:]}
    fewer = dict(ordered[:half])
    for row, seconds in ordered[half:]:
        rest = (
            row._replace(user=OTHER) if len(by_queue) < half / 2 else Row(OTHER, OTHER, OTHER, "")
        )
        _add(fewer, rest, seconds)
    return fewer


def _within_limit(jobs: list[pb.JobRun]) -> bytes:
    """Only jobs with very long names or rules can be too much. The largest are left out."""
    while len(layout.pack(data := pb.JobRuns(jobs=jobs).SerializeToString())) > MAX_PACKED_JOBS:
        jobs = sorted(jobs, key=lambda job: job.ByteSize())[: len(jobs) * 3 // 4]
        log.warning("some finished jobs are too large for the history", kept=len(jobs))
    return data
