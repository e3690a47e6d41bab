"""The steps that a binding needs before the pod itself is bound."""

from collections.abc import Sequence

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_shim.binder.claims import ClaimStep
from moorage_shim.binder.extended_resources import ExtendedResourceStep
from moorage_shim.binder.hami import HamiStep
from moorage_shim.binder.pre_bind import Step
from moorage_shim.binder.volumes import VolumeStep
from moorage_shim.cluster import Cluster
from moorage_shim.devices import api, hami
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.objects import Pod


def steps_for(
    client: KubeClient, cluster: Cluster, pod: Pod, binding: pb.Binding
) -> Sequence[Step]:
    """Raises `HeldError` if one of its claims has gone since the core was told of it."""
    if not (binding.volumes or binding.devices or pod.spec.resource_claims):
        return ()
    if (found := cluster.nodes.objects.get(binding.node)) is None:
        return ()  # The bind will fail.
    node, choices = found.metadata, {each.key: each for each in binding.devices}
    claims = {claim.key: claim for _, claim in cluster.resource_claims.of(pod)}
    steps: list[Step] = [VolumeStep(client, cluster, each, node) for each in binding.volumes]
    for key, claim in claims.items():
        steps.append(ClaimStep(client, cluster, pod, node, claim.metadata, choices.get(key)))
    if choice := choices.get(f"{pod.metadata.uid}/{api.EXTENDED}"):
        steps.append(ExtendedResourceStep(client, cluster, pod, node, choice))
    if choice := choices.get(f"{pod.metadata.uid}/{hami.CLAIM}"):
        steps.append(HamiStep(client, cluster, pod, node, choice))
    return steps
