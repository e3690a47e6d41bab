"""The ways in which a pod asks for a share of a GPU without a ResourceClaim."""

from collections.abc import Mapping

from moorage_api.errors import MoorageError
from moorage_api.v1.constraints_pb2 import Constraints
from moorage_shim.devices import hami
from moorage_shim.kube.objects import PodSpec
from moorage_shim.translate.cost import Amounts, container_requests

_KAI = ("gpu-fraction", "gpu-memory")
_ANNOTATIONS = hami.ANNOTATIONS.union(_KAI)


def with_shares(
    cost: Amounts, annotations: Mapping[str, str], spec: PodSpec | None = None
) -> tuple[Amounts, bytes]:
    """The cost less what is no resource of a node, and the constraints that stand for that."""
    if hami.LIMITS.isdisjoint(cost) and _ANNOTATIONS.isdisjoint(annotations):
        return cost, b""
    message, containers = Constraints(), [cost]
    if spec is not None and not hami.LIMITS.isdisjoint(cost):
        containers = [container_requests(c) for c in (*spec.init_containers, *spec.containers)]
    try:
        claim = hami.claim_message(containers, annotations)
        message.device_claims.extend([claim] if claim.requests else [])
    except MoorageError as error:
        message.unsupported.append(str(error))
    kai = next((name for name in _KAI if name in annotations), "")
    if kai and not (hami.GPU in cost or (spec and spec.resource_claims)):
        message.unsupported.append(
            f"no node would honour KAI's annotation {kai}, so the pod would get no GPU; ask with "
            f"the limits {hami.GPU} and {hami.PERCENT} (HAMi), or with a ResourceClaim"
        )
    if not hami.LIMITS.isdisjoint(cost):
        cost = {name: n for name, n in cost.items() if name not in (hami.GPU, *hami.LIMITS)}
    return cost, message.SerializeToString()
