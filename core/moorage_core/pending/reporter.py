"""Why an ask waits, in words, and telling its client once for each reason."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterator
from math import inf
from typing import TYPE_CHECKING

from moorage_api.quantity import format_quantity
from moorage_core.cluster import gate
from moorage_core.filters import Reason
from moorage_core.filters.bits import from_indexes
from moorage_core.model import Ask, AskState, Blocker, WaitReason, split_key
from moorage_core.model.decisions import Waiting
from moorage_core.model.resource import covers
from moorage_core.pending.lanes import Entry
from moorage_core.pending.order import blocked_entry

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler

# Reports wait until the cycle has nothing to place, but no longer than this.
PATIENCE = 1.0
# A reason that flips back and forth is reported no more often than this.
RETELL_AFTER = 5.0
RESERVED_NODES = "node(s) are reserved for another job"
_ASKS_PER_STEP = 500
_MESSAGES_PER_STEP = 8


def blocker_of(s: Scheduler, ask: Ask) -> Blocker | None:
    """None for an ask that does not wait, or is about to be tried."""
    if ask.state is not AskState.WAITING or ask.app is None:
        return None
    if ask.lane is not None:
        entry = blocked_entry(ask.lane)
        blocker = entry.blocker if entry else None
        if blocker and entry is not ask.lane and ask.app.steward is None:
            # Its bucket was refused as a whole, but more nodes would not help this application.
            return gate.refuses(ask.app) or ask.app.account.refuses(ask) or blocker
        return blocker
    if ask in s.asks.backing_off:
        return Blocker(WaitReason.BACKOFF, ask, detail="its last bind failed, and it backs off")
    return ask.app.steward.blocker(ask) if ask.app.steward else None


def nodes_by_reason(s: Scheduler, ask: Ask) -> dict[str, int]:
    """How many nodes each rule refuses the ask."""
    shape, order = ask.shape, s.room.order
    everyone = (1 << len(order.nodes)) - 1
    name = shape.spec.required_node
    if name and name not in s.room.by_name:
        return {f"node(s) are not {name}": len(s.partition.nodes)}
    promised = 0
    for node in s.room.claims:
        if covers(node.free, shape.requests) and not covers(node.room, shape.requests):
            promised |= 1 << node.index
    short = {RESERVED_NODES: promised}
    for resource, amount in shape.requests:
        lacking = from_indexes((order.room.column(resource) < amount).nonzero()[0], order.room.size)
        short["Too many pods" if resource == "pods" else f"Insufficient {resource}"] = (
            lacking & everyone & ~promised
        )
    found = s.fit.refusals(shape.rules, ask.labels, {Reason(k): v for k, v in short.items()})
    return {reason.text: count for reason, count in found.items()}


def count_nodes(total: int, reasons: dict[str, int]) -> str:
    if not total:
        return "there are no nodes"
    counts = ", ".join(f"{count} {reason}" for reason, count in sorted(reasons.items()))
    return f"0/{total} nodes are available: {counts}."


def sentence(s: Scheduler, ask: Ask, blocker: Blocker) -> str:
    """The text of the pod's event and of `moorage explain`."""
    reason = blocker.reason
    if reason is WaitReason.NO_NODE and not blocker.detail:
        return count_nodes(len(s.partition.nodes), nodes_by_reason(s, ask))
    if reason is WaitReason.NO_NODE and blocker.requested:
        return f"{blocker.detail}; {blocker.used} fit"
    owner = f"queue {blocker.queue}"
    if reason is WaitReason.USER_LIMIT:
        owner = f"{blocker.detail} in queue {blocker.queue}"
    elif reason not in (WaitReason.QUOTA, WaitReason.APPLICATION_LIMIT) or not blocker.queue:
        return blocker.detail
    if blocker.resource in ("", "applications"):
        return f"{owner} runs its limit of {blocker.limit} applications"
    resource = split_key(blocker.resource)[1]
    over = blocker.used + blocker.requested - blocker.limit
    needs, used, limit, short = (
        format_quantity(resource, amount)
        for amount in (blocker.requested, blocker.used, blocker.limit, over)
    )
    return f"{owner} is {short} {resource} short: it uses {used} of {limit}, and this needs {needs}"


class Reporter:
    def __init__(self, s: Scheduler) -> None:
        self._s = s
        self.fresh: deque[Ask] = deque()  # waiting asks whose client may not know why
        self.overdue = inf
        self._changed: dict[Entry, None] = {}
        self._retold = -inf

    def parked(self, entry: Entry) -> None:
        assert entry.blocker is not None
        if entry.told != _kind(entry.blocker):
            self._changed[entry] = None
        self.overdue = min(self.overdue, self._s.now + PATIENCE)

    def report(self) -> bool:
        """Tell some clients. False means that there was nobody to tell."""
        s = self._s
        if not self.fresh and self._changed:
            self._gather()
        if not self.fresh:
            self.overdue = inf
            return False
        groups: dict[Blocker, list[Ask]] = {}
        for ask, blocker in self._next_blocked():
            groups.setdefault(blocker, []).append(ask)
            if len(groups) == _MESSAGES_PER_STEP:
                break
        for blocker, asks in groups.items():
            keys = tuple(ask.key for ask in asks)
            s.emit(Waiting(s.name, keys, blocker.reason, sentence(s, asks[0], blocker)))
        # Under unbroken load, reports get one step now and then, and placing gets the rest.
        self.overdue = s.now + 0.005 if self.fresh else inf
        return True

    def discard(self) -> bool:
        """A standby tells nobody, so it must not pile up asks that have since been bound."""
        if len(self.fresh) > 2 * self._s.partition.root.waiting_asks + 1024:
            waiting = (ask for ask in self.fresh if ask.state is AskState.WAITING)
            self.fresh = deque(dict.fromkeys(waiting))
        return False

    def _next_blocked(self) -> Iterator[tuple[Ask, Blocker]]:
        for _ in range(min(len(self.fresh), _ASKS_PER_STEP)):
            ask = self.fresh.popleft()
            if ask.state is not AskState.WAITING or ask.hold:
                continue
            blocker = blocker_of(self._s, ask)
            if blocker is None:
                ask.told = None
                self._retell_when_parked(ask)
            elif ask.told != _kind(blocker):
                ask.told = _kind(blocker)
                yield ask, blocker

    def _retell_when_parked(self, ask: Ask) -> None:
        lanes = [ask.lane] if ask.lane else self._s.order.lanes_of(ask.app) if ask.app else []
        for entry in lanes:
            while entry is not None:
                entry.told = None
                entry = entry.parent

    def _gather(self) -> None:
        s = self._s
        may_retell = s.now >= self._retold + RETELL_AFTER
        changed, self._changed = self._changed, {}
        for entry in changed:
            if entry.blocker is None or entry.told == _kind(entry.blocker):
                continue
            if entry.told is not None and not may_retell:
                self._changed[entry] = None
                continue
            if entry.told is not None:
                self._retold = s.now
            entry.told = kind = _kind(entry.blocker)
            for lane in entry.lanes():
                self.fresh.extend(ask for ask in lane.waiting() if ask.told != kind)
        if self._changed and s.timers.due(self) is None:
            s.timers.set(self, self._retold + RETELL_AFTER, lambda: None)


def _kind(blocker: Blocker) -> Hashable:
    """What a client must hear again when it changes. Amounts and counts are not part of it."""
    if blocker.reason is WaitReason.NO_NODE:
        return blocker.reason, "" if blocker.requested else blocker.detail
    return (blocker.reason, blocker.queue, blocker.resource, blocker.detail)
