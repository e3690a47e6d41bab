"""The Topology that a trace's columns make, and what its jobs ask of it."""

from collections.abc import Iterable

from moorage_api.v1.topology_pb2 import Topology, TopologyRequest
from moorage_cli.simulate.trace import RACK, TraceNode, TracePod, levels_named
from moorage_core.model.topology import HOSTNAME

NAME = "trace"


def levels_of(nodes: list[TraceNode]) -> list[str]:
    """The widest first: a column is narrower than each one whose value it decides.

    Where none does, as when every block has a rack `a`, `rack` is last and others keep their order.
    """
    columns = sorted(nodes[0].domains if nodes else (), key=lambda column: column == RACK)

    def decides(inner: str, outer: str) -> bool:
        pairs = {(node.domains.get(inner), node.domains.get(outer)) for node in nodes}
        return len(pairs) == len({value for value, _ in pairs})

    return sorted(columns, key=lambda inner: sum(decides(inner, outer) for outer in columns))


def topology_of(nodes: list[TraceNode], pods: list[TracePod]) -> Topology | None:
    """None if no pod asks for one."""
    named = levels_named(pods)
    levels = [level for level in levels_of(nodes) if level in named]
    return Topology(name=NAME, levels=[*levels, HOSTNAME]) if levels else None


def request_of(members: Iterable[TracePod]) -> TopologyRequest | None:
    """One member may speak for its group."""
    required = preferred = ""
    for pod in members:
        required, preferred = required or pod.required, preferred or pod.preferred
    if not (required or preferred):
        return None
    return TopologyRequest(required=required, preferred="" if preferred == required else preferred)


def domains_of(nodes: list[TraceNode], pods: list[TracePod]) -> dict[str, dict[str, object]]:
    """By level and node. A domain is a whole path, so rack `a` of two blocks is two racks."""
    levels, named = levels_of(nodes), levels_named(pods)
    found: dict[str, dict[str, object]] = {}
    for index, level in enumerate(levels):
        path = [*(wider for wider in levels[:index] if wider in named), level]
        found[level] = {
            node.name: tuple(map(node.domains.get, path))
            for node in nodes
            if node.domains.get(level)
        }
    return {level: domains for level, domains in found.items() if domains}
