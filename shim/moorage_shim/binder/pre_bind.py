"""What must be written, and waited for, before a pod is bound: its volumes and its devices."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from moorage_shim.binder.traffic import Traffic
from moorage_shim.cluster import Cluster
from moorage_shim.kube.errors import ApiError, ConflictError, KubeError
from moorage_shim.work_queue import WorkQueue

TIMEOUT_SECONDS = 600.0
WRITERS = 64


class StepError(KubeError):
    """The step cannot be completed for the chosen node, so the pod must not be bound there."""


class Step:
    """It is level-triggered: `advance` looks at the watched objects, and writes what is missing."""

    done = False
    #: As in "cannot bind volumes", and "it waits for the volume of claim data".
    action = ""
    awaited = ""
    #: It begins only when all the others are done.
    goes_last = False
    #: For a wait that no watch ends.
    retry_in = math.inf

    def watched(self) -> Iterable[str]:
        """The paths of the objects whose changes may let it go on."""
        return ()

    async def advance(self) -> None:
        """Sets `done`, or leaves it to a later call. Raises `StepError` if it never will."""
        raise NotImplementedError

    async def undo(self) -> None:
        """This step or another has failed."""

    def close(self) -> None:
        """The bind is over, one way or another."""


@dataclass(slots=True, eq=False)
class _Waiter:
    steps: Sequence[Step]
    deadline: float
    on_done: Callable[[str], None]
    has_waited: bool = False
    paths: set[str] = field(default_factory=set)


class PreBind:
    """It follows the watches, so a pod that waits costs no request."""

    def __init__(self, cluster: Cluster, traffic: Traffic) -> None:
        self._traffic = traffic
        self._requeue_pod = cluster.requeue_pod
        self._waiters: dict[str, _Waiter] = {}
        self._waiting_on: dict[str, set[str]] = {}
        self._queue = WorkQueue(self._advance, WRITERS)
        cluster.object_listeners.append(self._on_change)

    async def run(self) -> None:
        await self._queue.run()

    def start(self, uid: str, steps: Sequence[Step], on_done: Callable[[str], None]) -> None:
        """Calls `on_done("")` once every step is done. On failure it undoes them, and says why."""
        self.cancel(uid)
        self._waiters[uid] = _Waiter(steps, time.monotonic() + TIMEOUT_SECONDS, on_done)
        self._queue.add(uid)

    def waits_for(self, uid: str) -> str:
        waiter = self._waiters.get(uid)
        steps = waiter.steps if waiter and waiter.has_waited else ()
        awaited = " and ".join(each.awaited for each in steps if not each.done)
        return awaited and f"it waits for {awaited}"

    def cancel(self, uid: str) -> None:
        """The writes stay: the next leader reads the choice from the objects, and carries on."""
        if waiter := self._waiters.pop(uid, None):
            self._queue.discard(uid)
            for path in waiter.paths:
                self._waiting_on[path].remove(uid)
                if not self._waiting_on[path]:
                    del self._waiting_on[path]

    def _on_change(self, path: str) -> None:
        for uid in self._waiting_on.get(path, ()):
            self._queue.add(uid)

    async def _advance(self, uid: str) -> None:
        if (waiter := self._waiters.get(uid)) is None:
            return
        if self._queue.is_backed_up:
            self._traffic.congested()
        if cause := await self._take_steps(uid, waiter):
            for step in waiter.steps:
                with suppress(KubeError):  # What cannot be undone stays valid for the next attempt.
                    await step.undo()
        if self._waiters.get(uid) is not waiter:
            return
        if cause or all(step.done for step in waiter.steps):
            self.cancel(uid)
            waiter.on_done(cause)
        elif not waiter.has_waited:
            waiter.has_waited = True
            self._requeue_pod(uid)  # The core hears what it waits for.

    async def _take_steps(self, uid: str, waiter: _Waiter) -> str:
        """Returns the cause of a failure."""
        left, blocked = waiter.deadline - time.monotonic(), False
        for step in (each for each in waiter.steps if not each.done):
            if self._waiters.get(uid) is not waiter or (blocked and step.goes_last):
                break
            if left <= 0:
                return (
                    f"cannot {step.action}: it has waited {TIMEOUT_SECONDS:g} s for {step.awaited}"
                )
            for path in step.watched():
                waiter.paths.add(path)
                self._waiting_on.setdefault(path, set()).add(uid)
            try:
                await step.advance()
            except (StepError, ApiError) as error:
                if isinstance(error, ApiError) and _may_pass(error):
                    raise
                return f"cannot {step.action}: {error}"
            if not step.done:
                blocked = True
                self._queue.add_after(uid, min(left, step.retry_in))
        return ""


def _may_pass(error: ApiError) -> bool:
    return isinstance(error, ConflictError) or error.code >= 429
