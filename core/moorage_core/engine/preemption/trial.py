"""A sketch of the cluster with some victims out and some newcomers in. Nothing real changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from moorage_core.cluster.budgets import Budget
from moorage_core.engine.preemption.promises import Promise
from moorage_core.model import NO_LABELS, Application, Ask, Node, Queue, Resource
from moorage_core.model.resource import add, covers

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler

Victim = tuple[Ask, ...]
"""Pods that go together: one pod, or all of a gang."""


class Trial:
    def __init__(self, s: Scheduler, own: Promise | None = None) -> None:
        """`own` is a promise that is being made again, and so counts for nothing."""
        self._s = s
        self.outlook = s.preemption.outlook
        self._own = own
        self.out: Counter[Ask] = Counter()  # a pod can be out alone and with its gang
        self.out_of_set: Counter[tuple[Application | None, str]] = Counter()
        self.spent: Counter[Budget] = Counter()
        self.seats: dict[Ask, Node] = {}
        self.changed: dict[Node, None] = {}
        self.neighbours_matter = False
        self._coming: list[tuple[Ask, Node]] = []  # other preemptors, on their nodes
        self._room: dict[Node, Resource] = {}
        self._lost: dict[Queue, Resource] = {}
        for ask, node in own.seats.items() if own else ():
            add(self._edit(node), ask.shape.requests)

    def room(self, node: Node) -> Resource:
        return self._room[node] if node in self._room else self.outlook.room(node)

    def staying(self, queue: Queue, name: str) -> int:
        """What the queue runs that is neither leaving nor out."""
        return self.outlook.staying(queue, name) - self._lost.get(queue, {}).get(name, 0)

    def promised(self, key: Hashable, name: str) -> int:
        return self._s.preemption.promises.to_others(key, name, self._own)

    def over_max(self, queue: Queue, amounts: Resource) -> set[str]:
        """The resources in which the queue would be over its max with these amounts added."""
        lost = self._lost.get(queue, {})
        return {
            name
            for name, most in queue.max.items()
            if name in amounts
            and self.outlook.staying(queue, name, with_overdue=True) - lost.get(name, 0)
            > most - amounts[name] - self.promised(queue, name)
        }

    def allowed(self, ask: Ask) -> int:
        room = self._s.room
        return room.allowed(ask) if self.neighbours_matter else room.static(ask.shape)

    def admits(self, ask: Ask, node: Node) -> bool:
        """The node must be one that passes the ask's rules about nodes alone."""
        if not covers(self.room(node), ask.shape.requests):
            return False
        return not self.neighbours_matter or bool(self.allowed(ask) >> node.index & 1)

    def take(self, victim: Victim) -> None:
        for ask in victim:
            self.out[ask] += 1
            if self.out[ask] == 1:
                self._move(ask, 1)

    def put_back(self, victim: Victim) -> None:
        for ask in victim:
            self.out[ask] -= 1
            if not self.out[ask]:
                del self.out[ask]
                self._move(ask, -1)

    def seat(self, ask: Ask, node: Node) -> None:
        self.seats[ask] = node
        add(self._edit(node), ask.shape.requests, -1)
        self._show(ask, node, True)

    def unseat_all(self) -> None:
        while self.seats:
            ask, node = self.seats.popitem()
            add(self._edit(node), ask.shape.requests)
            self._show(ask, node, False)

    def neighbours_stay(self, seats: dict[Ask, Node]) -> bool:
        """Whether these, and each earlier preemptor, still have the pods that they must be near.

        Another preemptor does not count as such a pod: it may come later, or never.
        """
        needy = [seat for seat in self._coming if seat[0].shape.rules.affinity]
        if not self._coming or not (needy or any(ask.shape.rules.affinity for ask in seats)):
            return True
        for ask, node in self._coming:
            self._show(ask, node, False)
        try:
            for ask, node in needy:
                is_lone = ask in self._s.preemption.promises.made  # a gang has its own members
                if is_lone and not self.allowed(ask) >> node.index & 1:
                    return False
            for ask, node in seats.items():
                if ask.shape.rules.affinity and not self.allowed(ask) >> node.index & 1:
                    return False
                self.seat(ask, node)
            return True
        finally:
            self.unseat_all()
            for ask, node in self._coming:
                self._show(ask, node, True)

    @contextmanager
    def open(self, members: list[Ask]) -> Iterator[None]:
        """Inside, the placement rules see the sketch, if they look at pods. Then it is wiped."""
        s = self._s
        coming = [
            seat
            for promise in s.preemption.promises.made.values()
            if promise is not self._own
            for seat in promise.seats.items()
            if seat[0].binding is None and _is_visible(seat[0])
        ]
        self.neighbours_matter = any(
            s.fit.dynamic(ask.shape.rules, ask.labels) != -1 for ask in members
        ) or any(ask.shape.rules.anti_affinity or ask.shape.rules.affinity for ask, _ in coming)
        gone = list(self.outlook.leaving) if self.neighbours_matter else []
        shown = self._coming = []
        with s.muted_filters():
            self._show_all(gone, False)
            try:
                for ask, node in coming if self.neighbours_matter else ():
                    if not ask.shape.rules.claims or self.allowed(ask) >> node.index & 1:
                        self._show(ask, node, True)
                        shown.append((ask, node))
                yield
            finally:
                self.unseat_all()
                for ask, node in reversed(shown):
                    self._show(ask, node, False)
                for ask in self.out:
                    self._move(ask, -1)
                self.out.clear()
                self._show_all(gone, True)

    def _move(self, ask: Ask, step: int) -> None:
        assert ask.binding is not None and ask.app is not None
        add(self._edit(ask.binding.node), ask.shape.requests, step)
        for queue in ask.app.queue.lineage:
            add(self._lost.setdefault(queue, {}), ask.shape.requests, step)
        for budget in self._s.preemption.budgets.covering(ask):
            self.spent[budget] += step
        if ask.app.steward is not None:
            self.out_of_set[ask.app, ask.pod_set] += step
        self._show(ask, ask.binding.node, step < 0)

    def _edit(self, node: Node) -> Resource:
        self.changed[node] = None
        if node not in self._room:
            self._room[node] = dict(self.outlook.room(node))
        return self._room[node]

    def _show_all(self, asks: Iterable[Ask], present: bool) -> None:
        for ask in asks:
            assert ask.binding is not None
            self._show(ask, ask.binding.node, present)

    def _show(self, ask: Ask, node: Node, present: bool) -> None:
        if self.neighbours_matter and _is_visible(ask):
            (self._s.fit.add_pod if present else self._s.fit.remove_pod)(ask, node)


def _is_visible(ask: Ask) -> bool:
    return ask.labels is not NO_LABELS or bool(ask.shape.spec.constraints)
