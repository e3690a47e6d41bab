"""Pods that counting takes together, and how many of them each domain holds."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from moorage_core.cluster.domains import Domains
from moorage_core.cluster.node_columns import Column, slots
from moorage_core.cluster.nodes import Nodes
from moorage_core.model import Ask
from moorage_core.model.topology import Slice
from moorage_core.placement.capacity import Capacity, Limits, own_limits
from moorage_core.placement.request import PodSetRequest, PodSetTopology

ANYWHERE = -1  # as a set of nodes

Columns = Callable[[str], Column]  # an amount for every node, by resource


class Filtering(Protocol):
    def allowed(self, ask: Ask) -> int: ...


@dataclass(slots=True, eq=False)
class Kind:
    """They have the same requests and suit the same nodes, or else they are in the same slices."""

    nodes: Nodes
    pod_sets: list[PodSetRequest]
    count: int = 0
    slices: Sequence[Slice] = ()
    in_whole_slices: int = 0

    @property
    def sample(self) -> Ask:
        return self.pod_sets[0].sample

    @property
    def topology(self) -> PodSetTopology | None:
        return self.pod_sets[0].topology

    @property
    def spare(self) -> int:
        return self.topology.spare if self.topology else 0

    def allowed(self, room: Filtering) -> int:
        """Pods of several shapes, as with a volume each, are filtered when they are placed."""
        alike = all(each.sample.shape is self.sample.shape for each in self.pod_sets)
        return room.allowed(self.sample) if alike else ANYWHERE

    def capacity(self, domains: Domains, columns: Columns, within: int) -> Capacity:
        """For its whole slices."""
        slices = self.slices if self.in_whole_slices else ()
        return Capacity(domains, *self._room(domains, columns, within), slices)

    def holding(self, domains: Domains, depth: int, columns: Columns, within: int) -> Column:
        """At most how many of these pods each domain at that depth takes."""
        room = self._room(domains, columns, within)
        holds = Capacity(domains, *room).at[depth]
        if self.in_whole_slices:
            whole = Capacity(domains, *room, self.slices).at[depth]
            holds = np.where(whole < self.in_whole_slices, whole, holds)
        return holds

    def best_domain(self, columns: Columns, allowed: int = ANYWHERE) -> tuple[int, int]:
        """Of the required level: how many it holds, and which it is. -1 if there is none."""
        assert self.topology is not None
        layout, anchor = self.topology.layout, self.topology.anchor
        domains = self.nodes.domains(layout.levels)
        holds = self.holding(domains, layout.required, columns, allowed)
        if layout.fault or not len(holds):
            return 0, -1
        home = domains.of_node[layout.required][anchor.index] if anchor else -1
        best = int(holds.argmax() if home < 0 else home)
        return int(holds[best]), best

    def _room(self, domains: Domains, columns: Columns, within: int) -> tuple[Column, Limits]:
        nodes, topology = self.nodes, self.topology
        if topology:
            within &= domains.ready
        suited = {(s.requests, nodes.static(s)) for s in {p.sample.shape for p in self.pod_sets}}
        each = [slots(columns, asked, nodes.flags(static & within)) for asked, static in suited]
        limits = own_limits(nodes.filters, domains, self.sample)
        if topology and topology.layout.exclusive and self.slices == topology.layout.slices:
            limits.setdefault(*self.slices[0])
        return np.minimum.reduce(each), limits


def kinds_of(nodes: Nodes, pod_sets: Iterable[PodSetRequest]) -> list[Kind]:
    kinds: dict[Hashable, Kind] = {}
    for each in pod_sets:
        shape, topology = each.sample.shape, each.topology
        slices = topology.layout.slices if topology else ()
        name = topology if slices else (topology, shape.requests, nodes.static(shape))
        kind = kinds.setdefault(name, Kind(nodes, [], slices=slices))
        kind.pod_sets.append(each)
        kind.count += each.count
        if topology and slices and topology.is_whole:
            kind.in_whole_slices = kind.count - kind.count % slices[0].size
    return list(kinds.values())
