"""What the core is told is taken: what is stored, and what this shim is about to store."""

import asyncio
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from moorage_api.v1 import devices_pb2 as pb

# The API server gives a request up after 60 s, so by now it has been applied or never will be.
UNCLEAR_SECONDS = 75.0


@dataclass(slots=True, eq=False)
class Assumed:
    """The core's choice for one pod. It outlives the bind if a write may yet land."""

    message: pb.DeviceAllocation
    #: The claim's versions up to the one that a write was sent for. Any other shows the outcome.
    before_write: set[str] = field(default_factory=set)
    expiry: asyncio.TimerHandle | None = None


class Allocations:
    def __init__(self, send: Callable[[pb.DeviceObject], None]) -> None:
        self._send = send
        # Several objects have one key only by mistake, or on purpose. All of them count.
        self._stored: dict[str, dict[Hashable, bytes]] = {}
        self._assumed: dict[str, dict[Assumed, None]] = {}

    def exists(self, key: str) -> bool:
        return key in self._stored or key in self._assumed

    def is_assumed(self, key: str) -> bool:
        return key in self._assumed

    def is_stored(self, key: str) -> bool:
        return key in self._stored

    def snapshot(self) -> None:
        for key in self._stored | self._assumed:
            self._tell(key)

    def store(
        self, key: str, source: Hashable, message: pb.DeviceAllocation | None, version: str = ""
    ) -> None:
        """The watch shows this. With no `version`, the object has gone."""
        stored = self._stored.pop(key, {})
        is_first = not stored
        text = message.SerializeToString(deterministic=True) if message is not None else None
        changed = stored.pop(source, None) != text
        if text is not None:
            stored[source] = text
        if stored:
            self._stored[key] = stored
        assumed = list(self._assumed.get(key, ()))
        if is_first and [each.message for each in assumed] == [message]:
            self._drop(assumed[0])  # The core was told just this.
            return
        for each in assumed:
            if text is not None or (each.expiry and version not in each.before_write):
                changed |= self._drop(each)
        if changed:
            self._tell(key)

    def assume(self, message: pb.DeviceAllocation) -> Assumed:
        assumed = Assumed(message)
        if message.key not in self._stored:
            self._assumed.setdefault(message.key, {})[assumed] = None
            self._tell(message.key)
        return assumed

    def give_up(self, assumed: Assumed, version: str, then: Callable[[], None]) -> None:
        """The bind is over, and the watch shows the claim in this version."""

        def drop() -> None:
            if self._drop(assumed):
                self._tell(assumed.message.key)
                then()

        if version in assumed.before_write and assumed in self._assumed.get(
            assumed.message.key, ()
        ):
            assumed.expiry = asyncio.get_running_loop().call_later(UNCLEAR_SECONDS, drop)
        else:
            drop()

    def _drop(self, assumed: Assumed) -> bool:
        others = self._assumed.get(key := assumed.message.key, {})
        if assumed not in others:
            return False
        del others[assumed]
        if not others:
            del self._assumed[key]
        if assumed.expiry:
            assumed.expiry.cancel()
        return True

    def _tell(self, key: str) -> None:
        change = pb.DeviceObject(removed=not self.exists(key))
        change.allocation.MergeFromString(b"".join(self._stored.get(key, {}).values()))
        for each in () if key in self._stored else self._assumed.get(key, ()):
            if change.allocation.key:  # pods that share a claim were given the same devices
                change.allocation.reserved_for.extend(each.message.reserved_for)
            else:
                change.allocation.CopyFrom(each.message)
        change.allocation.key = key
        self._send(change)
