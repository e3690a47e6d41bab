"""A local copy of one collection, kept current by listing and then watching."""

import asyncio
import math
import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

import anyio
import msgspec
import structlog
from aiohttp import StreamReader
from anyio.lowlevel import checkpoint

from moorage_shim.backoff import Backoff
from moorage_shim.kube.client import KubeClient, Query
from moorage_shim.kube.decoding import decoder
from moorage_shim.kube.errors import (
    ApiError,
    ForbiddenError,
    GoneError,
    KubeError,
    NotFoundError,
    api_error,
)
from moorage_shim.kube.meta import Fields, Kind, Object

T = TypeVar("T", bound=Object)

PAGE_SIZE = 500
# The server ends each watch after so long, which shows that a quiet one is alive. Bookmarks would
# too, but nothing promises them.
WATCH_SECONDS = (30, 45)
SHORTEST_WATCH_SECONDS = 2
OVERDUE_SECONDS = 15.0
FIRST_RETRY_SECONDS = 0.1
MAX_RETRY_SECONDS = 2.0
ABSENT_KIND_SECONDS = 5.0

log = structlog.get_logger()


class _ListMeta(Fields):
    resource_version: str = ""
    next_page: str = msgspec.field(name="continue", default="")


class Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Identity(Fields):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""


class _Identified(Fields):
    metadata: _Identity


_decode_event = decoder(_Event)
_decode_identity = decoder(_Identified)


@dataclass(frozen=True)
class Ending(Generic[T]):
    """A final state, after which an object is not kept, though it may exist for days.

    A field selector on the watch would do too, but then the API server reports the state before
    the last, and nobody learns how the object ended.
    """

    reached: Callable[[T], bool]
    #: Is shown each object that has. If it returns true, `forget` gets the key once that has gone.
    remember: Callable[[T], bool]
    forget: Callable[[str], None]


class Watch(Generic[T]):
    """Keeps `objects` (by `Meta.key`) equal to the API server's, and reports each change.

    `on_change(old, new)` runs after `objects` was updated; `old` is None for an addition and `new`
    for a removal. An object made again under the same name is a removal and then an addition.

    An `optional` kind may have no CRD: it then counts as synced and empty, with `served` false,
    and is looked for again every few seconds. An object that reaches its `ending` is removed,
    with that last state as `old`. If the kind is not served, its `older_versions` are tried.
    """

    def __init__(
        self,
        client: KubeClient,
        kind: Kind,
        shape: type[T],
        on_change: Callable[[T | None, T | None], None],
        *,
        namespace: str = "",
        field_selector: str = "",
        label_selector: str = "",
        optional: bool = False,
        older_versions: tuple[Kind, ...] = (),
        ending: Ending[T] | None = None,
    ) -> None:
        self.kind = kind
        self.objects: dict[str, T] = {}
        self.synced = anyio.Event()
        #: Set when the first list has succeeded or failed.
        self.tried = anyio.Event()
        self.served = False
        #: When the server last showed that `objects` is current, on the monotonic clock.
        self.heard_at = time.monotonic()
        #: When the open watch began, on the monotonic clock; infinite while there is none.
        self.live_since = math.inf
        #: While it lists: `heard_at` from before. What the list lacks went at some time since.
        self.missed_since = math.inf
        #: The version that `objects` had reached then.
        self.missed_version = ""
        self._client = client
        self._namespace = namespace
        self._versions = kind, *older_versions
        self._decode = decoder(shape)
        self._on_change = on_change
        self.optional = optional
        self._ending = ending
        self._remembered: set[str] = set()
        selectors = {"fieldSelector": field_selector, "labelSelector": label_selector}
        self._selectors = {name: value for name, value in selectors.items() if value}
        self._version = self._first_version = ""
        self._reported = False
        self._backoff = Backoff(FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS, jitter=True)

    async def run(self) -> None:
        """Run until cancelled. Raises only if the first list is forbidden."""
        while True:
            resumes = bool(self._version)
            try:
                if not resumes:
                    await self._list()
                if await self._follow():
                    continue
            except GoneError:
                self._lose_version()
                if resumes:  # The server is back from a restart, and the pauses have grown long.
                    continue
            except KubeError as error:
                await self._recover(error)
            # Also after an early end, or a server that hangs up at once would be hammered.
            await anyio.sleep(self._backoff.pause())

    @property
    def version(self) -> str:
        """The resource version that `objects` have reached; empty while they are listed."""
        return self._version

    async def replay(self, version: str, show: Callable[[T, bool], None]) -> None:
        """Show each change from an earlier `version` to the first list, and if it was a deletion.

        It leaves `objects` alone. Raises `GoneError` if the server has forgotten that far back.
        """
        path = self.kind.path(self._namespace)
        while _is_before(version, self._first_version):
            began, first = time.monotonic(), version
            query = self._watch_query(version, SHORTEST_WATCH_SECONDS)
            async with self._client.stream(path, query, OVERDUE_SECONDS) as body:
                async for lines in _lines(body):
                    for event in map(_event, lines):
                        version = identify(event.object)[1]
                        if _is_before(self._first_version, version):
                            return
                        if event.type != "BOOKMARK":
                            with suppress(msgspec.DecodeError):
                                show(self._decode(event.object), event.type == "DELETED")
                    if version == self._first_version:
                        return
            if version == first:  # A list's version may be that of a change to another kind.
                if time.monotonic() - began < SHORTEST_WATCH_SECONDS / 2:
                    raise KubeError("the watch ended early")
                return

    async def last_state(self, gone: T, since: str) -> T:
        """Of an object that was removed unseen, after the version `since`.

        A restarted API server replays nothing, but etcd keeps some minutes of revisions. This
        bisects them for the last that has the object, or raises `GoneError`.
        """
        meta, low, high = gone.metadata, int(since), int(self._version or since)
        query = {"fieldSelector": f"metadata.name={meta.name}", "resourceVersionMatch": "Exact"}
        while (middle := (low + high) // 2) > low:
            at = query | {"resourceVersion": str(middle)}
            page = await self._client.get(self.kind.path(meta.namespace), Page, at)
            then = [self._decode(item) for item in page.items or ()]
            if then and then[0].metadata.uid == meta.uid:
                gone, low = then[0], middle
            else:
                high = middle
        return gone

    def _lose_version(self) -> None:
        self.missed_version, self._version = self._version or self.missed_version, ""

    async def _recover(self, error: KubeError) -> None:
        self.tried.set()
        if isinstance(error, NotFoundError) and self.optional:
            # An API server that has not loaded its CRDs yet answers 503, so the CRD is gone.
            self.served, self._version = False, ""
            self._keep_only(set())
            self.synced.set()
            self._backoff.reset()
            await anyio.sleep(ABSENT_KIND_SECONDS * len(self._versions) * random.uniform(0.5, 1))
            return
        if isinstance(error, ForbiddenError | NotFoundError) and not self.synced.is_set():
            raise KubeError(f"cannot list {self.kind.plural}: {error}")
        if isinstance(error, ApiError) and error.code == 504:
            self._lose_version()  # "too large resource version": the store was restored
        if self._backoff.at_longest and not self._reported:
            self._reported = True
            log.warning("watch is down; trying again", kind=self.kind.plural, cause=str(error))

    async def _list(self) -> None:
        for kind in self._versions[:-1]:
            self.kind = kind
            with suppress(NotFoundError):
                return await self._list_version()
        self.kind = self._versions[-1]
        return await self._list_version()

    async def _list_version(self) -> None:
        seen: set[str] = set()
        self.missed_since = min(self.missed_since, self.heard_at)
        async for page in pages(self._client, self.kind.path(self._namespace), self._selectors):
            # Copied, or a `Raw` field in one object would keep the whole page alive.
            seen.update(self._put(bytes(item))[0] for item in page.items or ())
            self.heard_at = time.monotonic()
        self._keep_only(seen)
        self._version, self.missed_since = page.metadata.resource_version, math.inf
        self._first_version = self._first_version or self._version
        self.served = True
        self.synced.set()
        self.tried.set()

    async def _follow(self) -> bool:
        """Whether the watch ran its full time. After a silence it is short, to get word soon."""
        began = time.monotonic()
        seconds = random.randint(*WATCH_SECONDS) - int(began - self.heard_at)
        seconds = max(seconds, SHORTEST_WATCH_SECONDS)
        query = self._watch_query(self._version, seconds)
        async with self._client.stream(
            self.kind.path(self._namespace), query, seconds + OVERDUE_SECONDS
        ) as body:
            self.live_since, self._reported = time.monotonic(), False
            try:
                async for lines in _lines(body):
                    for line in lines:
                        self._apply(line)
                    self.heard_at = time.monotonic()
            finally:
                self.live_since = math.inf
        if whole := time.monotonic() - began > seconds / 2:
            self.heard_at = time.monotonic()
            self._backoff.reset()
        return whole

    def _watch_query(self, version: str, seconds: int) -> Query:
        return {
            **self._selectors,
            "watch": "1",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(seconds),
        }

    def _apply(self, line: bytes) -> None:
        event = _event(line)
        if event.type in ("ADDED", "MODIFIED"):
            self._version = self._put(event.object)[1]
        else:
            key, self._version = identify(event.object)
            if event.type == "DELETED":
                self._remove(key)
        self._backoff.reset()

    def _put(self, text: bytes | msgspec.Raw) -> tuple[str, str]:
        """Store one object; returns its key and resource version."""
        try:
            new = self._decode(text)
        except msgspec.DecodeError as error:
            # One odd custom resource must not hide all the others.
            key, version = identify(text)
            log.warning("object is unreadable", kind=self.kind.plural, name=key, cause=str(error))
            return key, version
        meta = new.metadata
        key = meta.key
        old = self.objects.get(key)
        self._forget(key)
        if old is not None and old.metadata.uid != meta.uid:
            self._remove(key)
            old = None
        if self._ending and self._ending.reached(new):
            if self._ending.remember(new):
                self._remembered.add(key)
            if old is not None:
                del self.objects[key]
                self._report(new, None)
        elif old is None or old.metadata.resource_version != meta.resource_version:
            if old is not None:  # The first version's strings live on as keys.
                meta.uid, meta.name = old.metadata.uid, old.metadata.name
            self.objects[key] = new
            self._report(old, new)
        return key, meta.resource_version

    def _report(self, old: T | None, new: T | None) -> None:
        try:
            self._on_change(old, new)
        except Exception:
            # Ending the process would not help: the next one would meet the same object.
            name = next(each.metadata.key for each in (new, old) if each)
            log.exception("cannot follow an object", kind=self.kind.plural, name=name)

    def _forget(self, key: str) -> None:
        if self._ending and key in self._remembered:
            self._remembered.remove(key)
            self._ending.forget(key)

    def _remove(self, key: str) -> None:
        self._forget(key)
        if (old := self.objects.pop(key, None)) is not None:
            self._report(old, None)

    def _keep_only(self, keys: set[str]) -> None:
        for key in (self.objects.keys() | self._remembered) - keys:
            self._remove(key)


async def _lines(body: StreamReader) -> AsyncIterator[list[bytes]]:
    """Those that have come whole, a chunk at a time. Other tasks get a turn after each."""
    rest = b""
    while chunk := await body.readany():
        *lines, rest = (rest + chunk).split(b"\n")
        yield lines
        await checkpoint()


def _is_before(version: str, other: str) -> bool:
    return (len(version), version) < (len(other), other)


def _event(line: bytes) -> _Event:
    try:
        event = _decode_event(line)
    except msgspec.DecodeError:
        raise KubeError("the watch sent something that is not an event") from None
    if event.type == "ERROR":
        raise api_error(bytes(event.object))
    return event


async def pages(client: KubeClient, path: str, query: Query) -> AsyncIterator[Page]:
    """One consistent list, a page at a time. The server makes the next while one is read."""
    query = {**query, "limit": str(PAGE_SIZE)}
    page = await client.get(path, Page, query)
    while token := page.metadata.next_page:
        coming = asyncio.create_task(client.get(path, Page, {**query, "continue": token}))
        try:
            await checkpoint()
            yield page
            page = await coming
        finally:
            coming.cancel()
    yield page


def identify(text: bytes | msgspec.Raw) -> tuple[str, str]:
    """An object's key and resource version."""
    meta = _decode_identity(text).metadata
    key = f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name
    return key, meta.resource_version
