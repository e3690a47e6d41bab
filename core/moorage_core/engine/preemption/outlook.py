"""The cluster as it will be once the pods that are leaving have left.

Placing a pod only marks its node as touched. The digests of touched nodes are made again when a
search needs them, so a cluster that never preempts pays nothing more.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from moorage_core.cluster.node_columns import NodeColumns
from moorage_core.engine.room import Claim, stays
from moorage_core.filters.bits import NodeSets
from moorage_core.model import Ask, AskState, Node, Queue, Resource
from moorage_core.model.resource import add

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler


class Kind(NamedTuple):
    """Running pods that a rule treats alike."""

    queue: Queue
    priority: int
    spare: bool


@dataclass(slots=True)
class _Digest:
    room: Resource = field(default_factory=dict)
    kinds: dict[Kind, None] = field(default_factory=dict)
    # What to take out of the totals again: the pod's own fields may have changed by then.
    entries: list[tuple[Resource, tuple[tuple[str, int], ...]]] = field(default_factory=list)
    leaving: list[Ask] = field(default_factory=list)


def is_leaving(ask: Ask) -> bool:
    return ask.evicted or ask.terminating


def could_go(ask: Ask) -> bool:
    """Whether any rule could make a victim of it."""
    return ask.state is AskState.BOUND and not (is_leaving(ask) or stays(ask))


class Outlook:
    def __init__(self, s: Scheduler) -> None:
        self._s = s
        self.version = 0
        self._outdated: set[int] = set()
        self._digests: dict[int, _Digest] = {}
        self.columns = NodeColumns(self.room)
        self.kinds: NodeSets[Kind] = NodeSets()
        # Pods that are leaving and are expected to be gone in time.
        self.leaving: dict[Ask, None] = {}
        self._overdue: set[Ask] = set()
        self._going: dict[tuple[Queue, bool], Resource] = {}

    def room(self, node: Node) -> Resource:
        """Free room and that of leaving pods, less what other preemptors were promised."""
        return self._digests[node.index].room

    def leaving_on(self, node: Node) -> list[Ask]:
        return self._digests[node.index].leaving

    def staying(self, queue: Queue, name: str, *, with_overdue: bool = False) -> int:
        """The queue's usage without its leaving pods."""
        used = queue.ledger.used.get(name, 0) - self._going.get((queue, False), {}).get(name, 0)
        return used if with_overdue else used - self._going.get((queue, True), {}).get(name, 0)

    def write_off(self, asks: Iterable[Ask]) -> None:
        """Stop counting on these pods' room, since they have outstayed their deadline."""
        self._overdue = {ask for ask in (*self._overdue, *asks) if ask.binding and is_leaving(ask)}
        self._s.room.touched.update(ask.binding.node.index for ask in self._overdue if ask.binding)

    def notice(self) -> int:
        """The version, which rises whenever a node has changed since the last call."""
        if touched := self._s.room.touched:
            self._outdated |= touched
            touched.clear()
            self.version += 1
        return self.version

    def refresh(self) -> None:
        s = self._s
        self.notice()
        if not self._outdated:
            return
        if self.columns.size < s.room.order.room.size:
            self.columns.grow(s.room.order.room.size)
        touched, self._outdated = sorted(self._outdated), set()
        for index in touched:
            self._forget(index)
        # An ordinary reservation gives way to a preemptor.
        soft = {each.claim for each in s.reservations.by_slot.values()}
        for index in touched:
            if node := s.room.order.nodes[index]:
                self._digest(node, soft)
        self.columns.changed = {node: None for node in self.columns.changed if not node.removed}
        self._going = {key: total for key, total in self._going.items() if total}

    def _forget(self, index: int) -> None:
        digest = self._digests.pop(index, None) or _Digest()
        for kind in digest.kinds:
            self.kinds.remove(kind, index)
        for total, amounts in digest.entries:
            add(total, amounts, -1)
        for ask in digest.leaving:
            del self.leaving[ask]

    def _digest(self, node: Node, soft: set[Claim]) -> None:
        digest = self._digests[node.index] = _Digest(dict(node.free))
        self.columns.changed[node] = None
        for claim in self._s.room.claims.get(node, ()):
            if claim not in soft:
                add(digest.room, claim.amounts[node].items(), -1)
        for ask in node.asks.values():
            if is_leaving(ask):
                self._count_leaving(ask, digest)
            elif ask.app is not None and not stays(ask):
                digest.kinds[Kind(ask.app.queue, ask.priority, ask.spare)] = None
        for kind in digest.kinds:
            self.kinds.add(kind, node.index)

    def _count_leaving(self, ask: Ask, digest: _Digest) -> None:
        overdue, requests = ask in self._overdue, ask.shape.requests
        if not overdue:
            add(digest.room, requests)
            digest.leaving.append(ask)
            self.leaving[ask] = None
        for queue in ask.app.queue.lineage if ask.app and requests else ():
            total = self._going.setdefault((queue, overdue), {})
            add(total, requests)
            digest.entries.append((total, requests))
