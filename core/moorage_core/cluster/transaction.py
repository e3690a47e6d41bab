"""The one way to try something: an undo log over nodes, filters and quota.

A transaction lives inside one step, so no command falls in the middle of it. Until it commits,
no decision is made and nothing is requeued. What it has not committed is undone when it ends.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.reservation import Placement
from moorage_core.model import Account, Amounts, Ask, AskState, Binding, Node, Queue
from moorage_core.model.resource import Pairs


class Transaction:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.removed: dict[Ask, None] = {}  # they keep their bindings, which say where they were
        self.charges: list[tuple[Queue, Amounts, int]] = []
        self._placed: dict[Ask, None] = {}
        self._undo: list[Callable[[], object]] = []
        self._is_open = False

    def __enter__(self) -> Self:
        self.cluster.filters.begin_transaction()
        self._is_open = True
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Undo all that was only tried. From here on, changes are real."""
        if self._is_open:
            self.rollback(0)
            self._is_open = False
            self.cluster.filters.end_transaction()

    def place(self, ask: Ask, node: Node) -> None:
        """Put a waiting pod or a drafted hold on a node. The caller has checked that it fits."""
        self.cluster.put_on(ask, Binding(node, self.cluster.clock.now, node.instance_type))
        self._placed[ask] = None
        self._undo.append(partial(self._unplace, ask))

    def remove(self, ask: Ask) -> None:
        """Suppose that a placed pod has gone."""
        self._take_off(ask)
        self._undo.append(partial(self._put_on, ask))

    def put_back(self, ask: Ask) -> None:
        """Suppose that a removed pod stays after all."""
        self._put_on(ask)
        self._undo.append(partial(self._take_off, ask))

    def charge(self, payer: Account | Queue, amounts: Pairs, times: int = 1) -> None:
        """Suppose that quota has been taken, or with -1 freed."""
        amounts = tuple(amounts)
        payer.post(amounts, times)
        self.charges.append((payer if isinstance(payer, Queue) else payer.queue, amounts, times))
        self._undo += (partial(payer.post, amounts, -times), self.charges.pop)

    def is_placed(self, ask: Ask) -> bool:
        return ask in self._placed

    def on_rollback(self, undo: Callable[[], object]) -> None:
        """Keep the caller's own notes in step with the transaction."""
        self._undo.append(undo)

    @contextmanager
    def trying(self) -> Iterator[None]:
        """Roll back what is done inside."""
        start = len(self._undo)
        yield
        self.rollback(start)

    def checkpoint(self) -> int:
        return len(self._undo)

    def rollback(self, checkpoint: int) -> None:
        while len(self._undo) > checkpoint:
            self._undo.pop()()

    def commit(self) -> list[Placement]:
        """Publish what was placed, and close. Removals and bare charges are only ever supposed."""
        assert len(self._undo) == len(self._placed), "only placements can be committed"
        cluster, placements, self._undo = self.cluster, [], []
        self.close()
        for ask in sorted(self._placed, key=lambda ask: not ask.hold):
            assert ask.binding is not None
            if ask.hold:
                cluster.add(ask)
            ask.state = AskState.PLACED
            cluster.record(ask)
            cluster.filters.commit(ask, ask.binding.node)
            cluster.publish(ask)
            placements.append((ask, ask.binding.node))
        return placements

    def _unplace(self, ask: Ask) -> None:
        self.cluster.take_off(ask)
        ask.binding = None
        del self._placed[ask]

    def _take_off(self, ask: Ask) -> None:
        self.cluster.take_off(ask)
        self.removed[ask] = None

    def _put_on(self, ask: Ask) -> None:
        assert ask.binding is not None
        self.cluster.put_on(ask, ask.binding)
        del self.removed[ask]
