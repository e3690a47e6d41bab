"""Rule: a node with zone or region labels is in the zones that a bound volume's labels name."""

from moorage_core.filters.bits import union
from moorage_core.filters.nodes import NodeIndex
from moorage_core.filters.volumes.objects import Volume

REASON = "node(s) had no available volume zone"

_ZONE, _REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
_CURRENT_KEY = {
    "failure-domain.beta.kubernetes.io/zone": _ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
    _ZONE: _ZONE,
    _REGION: _REGION,
}


def refused(nodes: NodeIndex, volume: Volume) -> int:
    accepted = -1
    for key, listed in volume.labels:
        zones = listed.split("__")
        if key in _CURRENT_KEY and all(zones):
            # A volume's old label also accepts a node that has only the current one.
            fallback = _inside(nodes, _CURRENT_KEY[key], zones) & ~nodes.with_key[key]
            accepted &= _inside(nodes, key, zones) | fallback
    return union(nodes.with_key[key] for key in _CURRENT_KEY) & ~accepted


def _inside(nodes: NodeIndex, key: str, zones: list[str]) -> int:
    return union(nodes.domains(key)[zone] for zone in zones)
