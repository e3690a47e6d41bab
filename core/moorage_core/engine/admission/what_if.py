"""Tries a Workload's pods on the nodes as they would be with some others gone."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast

from moorage_core.engine.admission.room import Need, Seat
from moorage_core.engine.admission.workload import Workload
from moorage_core.engine.gang_search import room_for
from moorage_core.model import Ask, Binding, Node
from moorage_core.quota.kueue.tree import Tenant
from moorage_core.quota.kueue.victims import Nodes

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler


class WhatIf(Nodes):
    """A search asks once for each candidate, so each answer builds on the one before."""

    def __init__(
        self, s: Scheduler, need: Need, leaving: Callable[[], Iterable[Ask]] = tuple
    ) -> None:
        self._s, self._need, self._leaving = s, need, leaving
        self._gone: dict[Tenant | None, list[Ask]] = {}  # None: the pods that are leaving anyway
        self._anyway: dict[Ask, None] = {}
        self._taken: dict[Tenant, None] = {}  # vacated only if the quota fits and room is asked for
        self.refused = False
        self.seats: list[Seat] = []  # of the last try that fitted
        self._seated_on: set[Node] = set()
        self._in_the_way: set[Tenant | None] = set()  # put back on those nodes since
        self._crowded = bool(need.crowded())

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._s.trial():
            try:
                yield
            finally:
                for owner in list(self._gone):
                    self._restore(owner)

    def take(self, victim: Tenant) -> None:
        self._taken[victim] = None

    def put_back(self, victim: Tenant) -> None:
        if victim in self._taken:
            del self._taken[victim]
        else:
            self._restore(victim)

    def has_room(self) -> bool:
        if None not in self._gone:
            self._anyway = dict.fromkeys(self._leaving())
            self._vacate(None, self._anyway)
        while self._taken:
            victim = cast(Workload, self._taken.popitem()[0])
            self._vacate(victim, (a for a in victim.app.asks.values() if a not in self._anyway))
        if self.seats and not self._in_the_way and not self._crowded:
            return True
        fits = self._need.too_many() is None and self._place()
        self.refused |= not fits
        return fits

    def _place(self) -> bool:
        spare = {ask.pod_set: room_for(self._s, ask) for ask in self._need.counts}
        drafts = self._need.drafts()
        choosiest = sorted(drafts, key=lambda ask: spare[ask.pod_set])
        return self._try(choosiest) or (choosiest != drafts and self._try(drafts))

    def _try(self, drafts: list[Ask]) -> bool:
        room = self._s.room
        placed: list[Seat] = []
        for ask in drafts:
            if (node := room.choose(ask)) is None:
                break
            ask.binding = Binding(node, self._s.now, node.instance_type)
            room.take(ask, node)
            placed.append((ask, node))
        for ask, node in placed:
            room.give_back(ask, node)
        if len(placed) < len(drafts):
            return False
        self.seats, self._seated_on, self._in_the_way = placed, {node for _, node in placed}, set()
        return True

    def _vacate(self, owner: Tenant | None, asks: Iterable[Ask]) -> None:
        self._gone[owner] = []
        self._in_the_way.discard(owner)
        for ask in asks:
            if ask.binding is not None:
                self._s.room.give_back(ask, ask.binding.node)
                self._gone[owner].append(ask)

    def _restore(self, owner: Tenant | None) -> None:
        for ask in self._gone.pop(owner):
            assert ask.binding is not None
            self._s.room.take(ask, ask.binding.node)
            if ask.binding.node in self._seated_on:
                self._in_the_way.add(owner)
