"""Placing a request's members one at a time, in such a way that they can be taken back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from moorage_core.cluster.reservation import Placement
from moorage_core.cluster.transaction import Transaction
from moorage_core.model import Ask, Node
from moorage_core.placement.kinds import Columns
from moorage_core.placement.one_pod import choose
from moorage_core.placement.request import Request
from moorage_core.placement.room import Room


class Clearing(Protocol):
    """Removes pods for a member that finds no node: victims, or what will have ended."""

    def stages(self) -> Sequence[Columns]:
        """The room that it could make on each node at a rising cost. The last is the most."""

    def clear(self, ask: Ask, within: int) -> Node | None:
        """Remove pods from one of these nodes until the ask fits there, or change nothing."""


@dataclass(slots=True, eq=False)
class Members:
    tx: Transaction
    request: Request
    room: Room
    clearing: Clearing | None
    tightest: bool
    placements: list[Placement] = field(default_factory=list)

    def cleared(self) -> Sequence[Columns]:
        return self.clearing.stages() if self.clearing else ()

    def place(self, ask: Ask, within: int, may_clear: bool = True) -> bool:
        """On its best node among these."""
        room, now = self.room, self.tx.cluster.clock.now
        node = choose(room.nodes, ask, room, now, within, self.tightest)
        if node is None and self.clearing is not None and may_clear:
            node = self.clearing.clear(ask, within)
        if node is None:
            self.request.fitted = max(self.request.fitted, len(self.placements))
            return False
        self.put(ask, node)
        return True

    def put(self, ask: Ask, node: Node) -> None:
        self.tx.place(ask, node)
        self.placements.append((ask, node))

    def checkpoint(self) -> tuple[int, int]:
        return self.tx.checkpoint(), len(self.placements)

    def rollback(self, checkpoint: tuple[int, int]) -> None:
        self.tx.rollback(checkpoint[0])
        del self.placements[checkpoint[1] :]
