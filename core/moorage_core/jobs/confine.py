"""Keeping a waiting member on its flavor's nodes, and inside its job's required domain."""

from collections.abc import Mapping

from msgspec.structs import replace

from moorage_api.v1 import constraints_pb2
from moorage_core.cluster.shapes import Shapes
from moorage_core.model import Ask
from moorage_core.model.selectors import Requirement


def confine(shapes: Shapes, ask: Ask, labels: Mapping[str, str]) -> bool:
    """Adds these to its node selector, in place of any added before. True if its shape changed."""
    given = ask.as_given = ask.as_given or ask.shape.spec
    shape = shapes.get(given)
    selector = shape.rules.node.selector
    lacking = [(k, v) for k, v in labels.items() if Requirement(k, "In", (v,)) not in selector]
    if lacking:
        more = [constraints_pb2.Label(key=key, value=value) for key, value in sorted(lacking)]
        extra = constraints_pb2.Constraints(node_selector=more).SerializeToString()
        shape = shapes.get(replace(given, constraints=given.constraints + extra))
    if shape is ask.shape:
        return False
    shapes.give(ask, shape)
    return True
