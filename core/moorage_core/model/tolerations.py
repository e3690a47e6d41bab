"""A toleration, of a node's taint or of a device's."""

from moorage_api.v1 import constraints_pb2 as pb
from moorage_core.model.selectors import Value


class Toleration(Value, frozen=True):
    key: str
    operator: str  # Equal, Exists, Gt or Lt
    value: str
    effect: str


def read_toleration(message: pb.Toleration) -> Toleration:
    if message.operator not in ("", "Equal", "Exists", "Gt", "Lt"):
        raise ValueError(
            f"the toleration of {message.key!r} has the operator {message.operator!r}; "
            "use Equal, Exists, Gt or Lt"
        )
    return Toleration(message.key, message.operator or "Equal", message.value, message.effect)
