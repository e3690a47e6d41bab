"""The claim that stands behind a pod's extended resources, on a node with no plugin for them."""

from collections.abc import Iterator
from itertools import pairwise, zip_longest
from typing import NamedTuple

import msgspec

from moorage_api.v1 import devices_pb2 as pb
from moorage_shim.binder.claims import ClaimStep
from moorage_shim.binder.pod_status import patch_status
from moorage_shim.binder.pre_bind import StepError
from moorage_shim.cluster import Cluster
from moorage_shim.devices import api
from moorage_shim.devices.claims import extended_name
from moorage_shim.devices.containers import ranges
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.meta import Meta
from moorage_shim.kube.objects import Pod
from moorage_shim.translate.cost import pod_cost

_STATUS = "extendedResourceClaimStatus"


class _Request(NamedTuple):
    """A run of the pod's devices of one resource, all of which go to the same containers."""

    name: str
    resource: str
    devices: range
    containers: list[str]


class ExtendedResourceStep(ClaimStep):
    def __init__(
        self, client: KubeClient, cluster: Cluster, pod: Pod, node: Meta, choice: pb.DeviceChoice
    ) -> None:
        named = Meta(name=extended_name(pod), namespace=pod.metadata.namespace)
        self._requests, self._mapped = list(_requests(pod)), False
        # The core names each result after its resource, unless it found the claim allocated.
        renamed = pb.DeviceChoice(key=choice.key)
        for request in self._requests:
            of_resource = [each for each in choice.results if each.request == request.resource]
            earlier = [each for each in choice.results if each.request == request.name]
            for each in of_resource[request.devices.start : request.devices.stop] or earlier:
                renamed.results.append(each)
                renamed.results[-1].request = request.name
        super().__init__(client, cluster, pod, node, named, renamed)
        self.awaited = "the devices for its extended resources"

    async def advance(self) -> None:
        if not self._claim.uid and not await self._find_or_create():
            return
        await super().advance()
        if self.done and not self._mapped:
            self.done = False
            await self._map()
            self.done = self._mapped = True

    async def _find_or_create(self) -> bool:
        """An earlier attempt's claim will do if it is allocated, or asks for the same."""
        claim, wanted = self._claims.extended(self._pod), self._wanted()
        if claim and not claim.status.allocation and claim.spec.wanted.requests != wanted:
            await self._client.delete(api.CLAIMS.path_of(claim.metadata), claim.metadata.uid)
            return False
        if claim is None:
            self._own = claim = api.decode_claim(await self._create(wanted))
            self._replaced.add("")
        self._claim.uid = claim.metadata.uid
        return True

    def _wanted(self) -> tuple[api.Request, ...]:
        classes = {each.request: each.device_class for each in self._results or ()}
        return tuple(
            api.Request(each.name, api.Option("", classes[each.name], count=len(each.devices)))
            for each in self._requests
            if each.name in classes
        )

    async def _create(self, requests: tuple[api.Request, ...]) -> bytes:
        pod = self._pod.metadata
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
        metadata = {
            "name": self._claim.name,
            "ownerReferences": [{**owner, "controller": True}],
            "annotations": {api.EXTENDED_RESOURCE_CLAIM: "true"},
        }
        body = {"metadata": metadata, "spec": {"devices": {"requests": requests}}}
        return await self._client.create(api.CLAIMS.path(pod.namespace), body)

    async def _map(self) -> None:
        claim = self._newest() or api.ResourceClaim()
        names = {each.name for each in claim.spec.wanted.requests}
        mappings = [
            {"containerName": container, "resourceName": each.resource, "requestName": each.name}
            for each in self._requests
            for container in each.containers
            if each.name in names
        ]
        status = {_STATUS: {"resourceClaimName": self._claim.name, "requestMappings": mappings}}
        reply = await patch_status(self._client, self._pod, status, if_unchanged=False)
        if _STATUS not in msgspec.json.decode(reply)["status"]:
            self._failed = True
            raise StepError("the API server's feature gate DRAExtendedResource is off")


def _requests(pod: Pod) -> Iterator[_Request]:
    """An init container that ends borrows whole requests of those that run on.

    Before Kubernetes 1.35 a container can have only one request for a resource.
    """
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    ends = [each.restart_policy != "Always" for each in pod.spec.init_containers]
    for index, resource in enumerate(sorted(name for name in pod_cost(pod.spec) if "/" in name)):
        spans = ranges(pod.spec, resource)
        stops = {span.stop for span, is_brief in zip_longest(spans, ends) if not is_brief}
        for start, stop in pairwise(sorted({0, *stops, max(span.stop for span in spans)})):
            users = [c.name for c, span in zip(containers, spans, strict=True) if start in span]
            yield _Request(f"resource-{index}-from-{start}", resource, range(start, stop), users)
