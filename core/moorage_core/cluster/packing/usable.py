"""How much of a node's free room pods of the usual sizes could use. It is arithmetic alone.

Fragmentation Gradient Descent (Weng et al., USENIX ATC 2023) asks of each size whether one more pod
would fit. This looks further ahead, to when the node is full, and prices what has become scarce.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from moorage_core.cluster.packing.sizes import NEVER, WHOLE, Size
from moorage_core.filters.devices.objects import Profile

Floats = NDArray[np.float64]

# A node is a row of these. `PARTS` has what is free of each partly used device, the least first.
CPU, MEMORY, IDLE, TOTAL, PROFILE, GROUP = range(6)
PARTS = slice(6, 14)
WIDTH = PARTS.stop

# The weights of the other measures, beside that of each size alone. See docs/packing.md.
_NEARLY_IDLE = 2.0
_BALANCE = 2.0
_FILLING = 8.0
_IMPATIENCE = 0.03
"""A gap that so small a part of all pods fit is as likely to stay empty as to be filled."""


class Usable:
    def __init__(
        self,
        sizes: Sequence[Size],
        pods: Floats,
        profiles: Sequence[Profile | None],
        suits: NDArray[np.bool_],
    ) -> None:
        """`pods` counts each size. `suits` says, for each group of nodes, which may go there."""
        self._profiles, self._suits, self._pods = profiles, suits, pods
        self._devices = np.array([each.devices for each in sizes], dtype=float)
        needs = np.array([(each.cpu, each.memory) for each in sizes], dtype=float)
        self._needs = np.maximum(needs, 1e-9).T
        self._shares = np.array([[each.share_of(p) for each in sizes] for p in profiles], float)
        self._amounts = self._devices * self._shares * (self._shares < NEVER) / WHOLE
        # How many devices' worth of the average pod one unit of CPU, or of memory, serves.
        self._served = (self._amounts @ pods)[:, None] / (self._needs @ pods)
        self._fills = np.array([_expected_fill(shares, pods) for shares in self._shares])
        self._prices = pods / pods.sum()

    def price(self, rows: Floats, nodes: Floats) -> None:
        """A size counts for more, the less room all the nodes have left for it."""
        prices = self._pods / (1 + nodes @ self._by_size(rows))
        self._prices = prices / prices.sum()

    def worth(self, rows: Floats, by_size: bool = True) -> Floats:
        """In devices: to each size alone, now and once pods end; to the average pod; to shares."""
        profile, parts = rows[:, PROFILE].astype(np.intp), rows[:, PARTS].astype(np.intp)
        alone = 0
        if by_size:
            amounts = self._by_size(rows) + _NEARLY_IDLE * self._soon(rows)
            alone = (amounts * self._prices).sum(axis=1)
        served = (_host(rows) * self._served[profile]).min(axis=1)
        filled = self._fills[profile[:, None], parts].sum(axis=1)
        filled += rows[:, IDLE] * self._fills[profile, WHOLE]
        worth: Floats = alone + _BALANCE * np.minimum(free(rows), served) + _FILLING * filled
        return worth

    def after(self, rows: Floats, size: Size) -> Floats:
        """With such a pod on each. As in the device filter, a share takes the fullest device."""
        rows = rows.copy()
        rows[:, [CPU, MEMORY]] = np.maximum(rows[:, [CPU, MEMORY]] - (size.cpu, size.memory), 0)
        if not size.devices:
            return rows
        shares = np.array([size.share_of(each) for each in self._profiles])
        share, parts = shares[rows[:, PROFILE].astype(np.intp)], rows[:, PARTS]
        fitting = parts >= share[:, None]
        taken = fitting & (fitting.cumsum(axis=1) <= size.devices)
        parts -= taken * share[:, None]
        opened = size.devices - taken.sum(axis=1)
        rows[:, IDLE] = np.maximum(rows[:, IDLE] - opened, 0)
        parts.sort(axis=1)
        fresh = (np.arange(parts.shape[1]) < opened[:, None]) * (WHOLE - share[:, None])
        np.maximum(parts, fresh, out=parts)
        return rows

    def stranded(self, rows: Floats) -> Floats:
        """The free devices, and parts of them, that no size could use, whatever nodes suit it."""
        shares, parts = self._shares[rows[:, PROFILE].astype(np.intp)], rows[:, PARTS, None]
        large_enough = (
            rows[:, IDLE, None] + (parts * (parts >= shares[:, None])).sum(axis=1) / WHOLE
        )
        reached = np.minimum(large_enough, np.floor(self._slots(rows)) * self._devices)
        stranded: Floats = free(rows) - reached.max(axis=1)
        return stranded

    def _by_size(self, rows: Floats) -> Floats:
        """The devices that pods of each size alone could use."""
        profile, group = rows[:, PROFILE].astype(np.intp), rows[:, GROUP].astype(np.intp)
        used: Floats = self._slots(rows) * self._amounts[profile] * self._suits[group]
        return used

    def _soon(self, rows: Floats) -> Floats:
        """The nearer a node is to having devices enough for a large pod, the more each is worth."""
        devices, group = self._devices, rows[:, GROUP].astype(np.intp)
        part, pods = np.modf(rows[:, IDLE, None] / devices)
        could = (devices > 1) & (devices <= rows[:, TOTAL, None]) & self._suits[group]
        worth: Floats = (pods + part * part) * devices * could
        return worth

    def _slots(self, rows: Floats) -> Floats:
        """How many pods of each size fit. Spare CPU counts for a part of one, as sizes will mix."""
        shares = self._shares[rows[:, PROFILE].astype(np.intp)]
        parts = rows[:, PARTS][:, rows[:, PARTS].any(axis=0)]
        by_devices = rows[:, IDLE, None] * np.floor(WHOLE / shares)
        by_devices += np.floor(parts[:, :, None] / shares[:, None]).sum(axis=1)
        by_host = (_host(rows)[:, :, None] / self._needs).min(axis=1)
        slots: Floats = np.minimum(np.floor(by_devices / self._devices), by_host) * (by_host >= 1)
        return slots


def _host(rows: Floats) -> Floats:
    """A little more than is free, so that a resource which no pod asks for limits nothing."""
    return rows[:, [CPU, MEMORY]] + 1e-3


def free(rows: Floats) -> Floats:
    amounts: Floats = rows[:, IDLE] + rows[:, PARTS].sum(axis=1) / WHOLE
    return amounts


def _expected_fill(shares: Floats, pods: Floats) -> Floats:
    """For each gap on one device: how much of it pods that come at random will fill."""
    sizes, which = np.unique(shares.astype(np.intp), return_inverse=True)
    odds, fill = np.bincount(which, pods) / pods.sum(), np.zeros(WHOLE + 1)
    step = int(sizes[0])  # a gap depends only on those that are smaller by this much
    for start in range(step, WHOLE + 1, step):
        left = np.arange(start, min(start + step, WHOLE + 1))[:, None] - sizes
        fitting = odds * (left >= 0)
        gain = (fitting * (sizes / WHOLE + fill[np.maximum(left, 0)])).sum(axis=1)
        fill[start : start + step] = gain / (fitting.sum(axis=1) + _IMPATIENCE)
    return fill
