"""What each node would lose by taking a pod, for one accelerator.

Nodes in the same state lose the same, so a loss is worked out once for each state and size of pod.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from moorage_core.cluster.packing.sizes import WHOLE, Seen, Size
from moorage_core.cluster.packing.usable import GROUP, PARTS, WIDTH, Floats, Usable, free
from moorage_core.cluster.ranking import Indexes
from moorage_core.filters import Filters
from moorage_core.filters.bits import flags
from moorage_core.filters.devices.objects import Device, Profile
from moorage_core.model import Node

_SIZES_KEPT = 128
_MOST_PARTS = PARTS.stop - PARTS.start
_ROW = np.dtype((np.void, 8 * WIDTH))


class Losses:
    def __init__(self, resource: str, filters: Filters) -> None:
        self.resource, self._filters = resource, filters
        self.sizes: Sequence[Seen] = ()
        self._profiles: dict[Profile | None, int] = {None: 0}
        self._usable: Usable | None = None
        self._rows = np.zeros((0, WIDTH))  # by node
        self._state_of: Indexes = np.zeros(0, dtype=np.intp)
        self._numbers: dict[bytes, int] = {}
        self._states = np.zeros((0, WIDTH))
        self._losses: dict[tuple[Size, bool], NDArray[np.float32]] = {}
        """By state. Each is NaN until it is needed."""

    def put(self, index: int, node: Node | None) -> None:
        if index >= len(self._rows):
            more = index + index // 8 + 8 - len(self._rows)
            self._rows = np.pad(self._rows, ((0, more), (0, 0)))
            self._state_of = np.pad(self._state_of, (0, more))
        row, profiles = self._rows[index], len(self._profiles)
        group = row[GROUP]
        row[:] = self._row(node) if node and self.resource in node.accelerators else 0
        row[GROUP] = group
        if len(self._profiles) > profiles:
            self._usable = None
        if self._usable is None:
            return
        key = row.tobytes()
        if key not in self._numbers:
            if len(self._numbers) == len(self._states):
                self._number_states()
                return
            self._states[len(self._numbers)] = row
            self._numbers[key] = len(self._numbers)
        self._state_of[index] = self._numbers[key]

    def learn(self, sizes: Sequence[Seen]) -> None:
        """Take these as the pods to come, and price each by the room that is left for it now."""
        self.sizes, suits = sizes, np.zeros((len(self._rows), 64), dtype=np.uint8)
        for number, each in enumerate(sizes):
            rules = self._filters.compile(each.constraints)
            suits[:, number] = flags(self._filters.static(rules), len(self._rows))
            self._filters.release(rules)
        bits = np.packbits(suits, axis=1).view(np.uint64).ravel()
        _, first, self._rows[:, GROUP] = np.unique(bits, return_index=True, return_inverse=True)
        pods, groups = np.array([each.pods for each in sizes]), suits[first, : len(sizes)] > 0
        self._usable = Usable([each.size for each in sizes], pods, list(self._profiles), groups)
        self._number_states()
        nodes = np.bincount(self._state_of).astype(float)
        self._usable.price(self._states[: len(nodes)], nodes)

    def on(self, indexes: Indexes, size: Size, by_size: bool) -> NDArray[np.float32]:
        """Of equal losses, a pod with no device takes the node with the fewest free ones."""
        usable, states = self._learned(), self._state_of[indexes]
        if (losses := self._losses.pop((size, by_size), None)) is None:
            losses = np.full(len(self._states), np.nan, dtype=np.float32)
            if len(self._losses) >= _SIZES_KEPT:
                del self._losses[next(iter(self._losses))]
        self._losses[size, by_size], found = losses, losses[states]
        if (unknown := np.isnan(found)).any():
            new = np.bincount(states[unknown]).nonzero()[0]
            rows = self._states[new]
            both = np.vstack((rows, usable.after(rows, size)))
            before, after = usable.worth(both, by_size).reshape(2, -1)
            # Rounded, so that losses that should be equal are, and the nodes' rank decides.
            losses[new] = (before - after).round(5) + (0 if size.devices else 1e-6 * free(rows))
            found = losses[states]
        return found

    def stranded(self, indexes: Indexes) -> Floats:
        return self._learned().stranded(self._rows[indexes])

    def _learned(self) -> Usable:
        if self._usable is None:  # a model of device has come that it has no tables for
            self.learn(self.sizes)
        assert self._usable is not None
        return self._usable

    def _number_states(self) -> None:
        """Anew, which forgets those that no node is in."""
        keys, self._state_of = np.unique(self._rows.view(_ROW).ravel(), return_inverse=True)
        self._numbers = dict(zip(keys.tolist(), range(len(keys)), strict=True))
        self._states = np.pad(keys.view(float).reshape(-1, WIDTH), ((0, 1024 + len(keys)), (0, 0)))
        self._losses = {}

    def _row(self, node: Node) -> list[float]:
        cpu, memory = max(node.free.get("cpu", 0), 0), max(node.free.get("memory", 0), 0)
        devices = devices_on(self._filters, node, self.resource)
        if not (devices and devices[0].profile.shareable):
            idle, total = max(node.free.get(self.resource, 0), 0), node.capacity[self.resource]
            return [cpu, memory, idle, total, 0, 0, *[0] * _MOST_PARTS]
        free_part = self._filters.devices.ledger.free_part
        gaps = sorted(round(WHOLE * free_part(each)) for each in devices)
        parts = [*[0] * _MOST_PARTS, *(each for each in gaps if each < WHOLE)][-_MOST_PARTS:]
        profile = self._profiles.setdefault(devices[0].profile, len(self._profiles))
        return [cpu, memory, gaps.count(WHOLE), len(gaps), profile, 0, *parts]


def devices_on(filters: Filters, node: Node, resource: str) -> Sequence[Device]:
    """None if a device plugin offers them, which gives only their number."""
    classes = filters.devices.classes
    known = classes.provider(resource, node.name, node.index) if classes.serving else None
    return classes.devices(known).at.get(node.name, ()) if known else ()
