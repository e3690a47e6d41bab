"""What a pod set asks of a topology. See moorage.v1.TopologyRequest.

A *depth* counts levels from the top: the whole cluster is at depth 0, and its blocks may be at 1.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from moorage_api.v1.topology_pb2 import TopologyRequest

HOSTNAME = "kubernetes.io/hostname"
MAX_LEVELS = 16

Levels = tuple[str, ...]  # node labels, the widest first


class Slice(NamedTuple):
    depth: int
    size: int


class Layout(NamedTuple):
    """A request, in the depths of one Topology."""

    levels: Levels
    required: int = 0
    preferred: int = 0
    slices: tuple[Slice, ...] = ()
    exclusive: bool = False
    group: str = ""
    fault: str = ""  # why no node can be used

    @property
    def is_unconstrained(self) -> bool:
        return not (self.required or self.preferred)

    @property
    def counted(self) -> int:
        """It takes the fewest domains down to this depth. Hosts count only if it prefers one."""
        if self.is_unconstrained:
            return 0
        return max(above_hosts(self.levels), self.preferred)


def above_hosts(levels: Levels) -> int:
    """The depth of the narrowest domains that are no single hosts."""
    return len(levels) - (HOSTNAME in levels)


def named_levels(request: TopologyRequest) -> list[str]:
    """Those that a Topology must have."""
    slices = request.slices[request.exclusive :]
    return [each for each in (request.required, request.preferred) if each] + [
        each.level for each in slices
    ]


def layout_of(request: TopologyRequest, topologies: Iterable[Levels]) -> Layout:
    """In the first of these that has every level that it names."""
    named = list(dict.fromkeys((*named_levels(request), *(s.level for s in request.slices))))
    own = [tuple(named)] if request.exclusive and len(named) == 1 else []
    levels = next((each for each in (*topologies, *own) if set(named) <= set(each)), None)
    if levels is None:
        return Layout((), fault=f"no Topology has the level {' and '.join(named)}")
    depth = {"": 0} | {level: depth for depth, level in enumerate(levels, 1)}
    required, preferred = depth[request.required], depth[request.preferred]
    slices = [Slice(depth[each.level], each.size) for each in request.slices]
    if [each.depth for each in slices] != sorted({each.depth for each in slices}):
        return Layout((), fault="its slices must name different levels, the widest first")
    kept = tuple(each for each in slices if each.depth > required or request.exclusive)
    return Layout(levels, required, preferred, kept, request.exclusive, request.group)


def fault_in_request(request: TopologyRequest) -> str:
    sizes = [each.size for each in request.slices]
    if len(sizes) > MAX_LEVELS:
        return f"a topology request has at most {MAX_LEVELS} layers of slices"
    if not all(each.level and each.size for each in request.slices):
        return "a slice needs a level, and a size of at least 1"
    if any(outer % inner for outer, inner in pairwise(sizes)):
        return "the size of each slice must divide that of the slice around it"
    if request.exclusive and not sizes:
        return "only slices can be exclusive, and it has none"
    return ""


def fault_in_levels(levels: Levels) -> str:
    if not 0 < len(levels) <= MAX_LEVELS or not all(levels):
        return f"it needs 1 to {MAX_LEVELS} levels, each with a node label"
    if len(set(levels)) < len(levels):
        return "it lists a level twice"
    return f"{HOSTNAME} may only be its last level" if HOSTNAME in levels[:-1] else ""
