"""si.v1 resources as the engine's amounts and shapes."""

from functools import lru_cache

from moorage_api.si import si_pb2 as si
from moorage_api.v1.constraints_pb2 import Constraints, Toleration
from moorage_core.model import Resource, ShapeSpec, amounts_of
from moorage_core.model.resource import fault_in
from moorage_core.server.duplex import BadItem

_MAX_CACHED_BYTES = 1024


class EchoedShape(ShapeSpec, frozen=True):
    """A shape that remembers how the client spelt it, so an answer needs nothing kept per ask."""

    echo: bytes = b""  # a serialised Allocation with only its resources set


def resource_of(wire: si.Resource) -> Resource:
    resource: Resource = {name: quantity.value for name, quantity in wire.resources.items()}
    if fault := fault_in(resource.items()):
        raise BadItem(fault)
    if "vcore" in resource:
        if "cpu" in resource:
            raise BadItem("vcore and cpu are two names for one resource: give only one")
        resource["cpu"] = resource.pop("vcore")
    return resource


def shape_of(wire: si.Resource, required_node: str) -> EchoedShape:
    data = wire.SerializeToString()
    parse = _shape if len(data) <= _MAX_CACHED_BYTES else _shape.__wrapped__
    return parse(data, required_node)


@lru_cache(maxsize=8192)
def _shape(data: bytes, required_node: str) -> EchoedShape:
    wire = si.Resource.FromString(data)
    echo = si.Allocation(resourcePerAlloc=wire).SerializeToString(deterministic=True)
    # As in YuniKorn, an ask that needs one node gets it even while that node is drained.
    cordon = Toleration(key="node.kubernetes.io/unschedulable", operator="Exists")
    rules = Constraints(tolerations=[cordon]).SerializeToString() if required_node else b""
    return EchoedShape(amounts_of(resource_of(wire)), rules, required_node, echo)
