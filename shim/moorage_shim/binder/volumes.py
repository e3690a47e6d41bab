"""Binds a pod's waiting claims, as the core chose, before the pod itself is bound."""

from collections.abc import Iterator

from moorage_api.v1.constraints_pb2 import VolumeChoice
from moorage_shim.binder.pre_bind import Step, StepError
from moorage_shim.cluster import Cluster
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.meta import Meta
from moorage_shim.translate.storage import CLAIMS, SELECTED_NODE, VOLUMES, Claim, Volume

_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"


class VolumeStep(Step):
    """One claim's way to a volume. Every write has the version just read as its precondition."""

    action = "bind volumes"

    def __init__(
        self, client: KubeClient, cluster: Cluster, choice: VolumeChoice, node: Meta
    ) -> None:
        self.awaited = f"the volume of claim {choice.claim}"
        self.name = f"{choice.namespace}/{choice.claim}"
        self.volume = choice.volume
        self._client = client
        self._cluster = cluster
        self._choice = choice
        self._node = node.name
        self._labels = node.labels
        self._path = CLAIMS.path(choice.namespace, choice.claim)
        self._asked = False
        """The request is known to have been in place, whoever wrote it."""
        self._wrote = False
        self._replaced = ""
        """The version that the write replaced. While the watch shows it, the watch is behind."""

    def watched(self) -> Iterator[str]:
        yield self._path
        yield VOLUMES.path(name=self._volume_name())

    def _volume_name(self) -> str:
        """The claim's once that is bound, and until then the chosen one."""
        claim = self._cluster.claims.get(self.name)
        return claim.spec.volume_name if claim and claim.is_bound else self.volume

    async def advance(self) -> None:
        claim = self._cluster.claims.get(self.name)
        volume = self._cluster.volumes.get(self._volume_name())
        if claim is None or claim.metadata.uid != self._choice.claim_uid:
            raise StepError(f"claim {self.name} was deleted")
        if claim.is_bound:
            if volume:  # A new one may still be on its way, on its own watch.
                self._check_reach(volume)
                self.done = True
        elif not self.volume:
            await self._select_node(claim)
        elif volume:
            await self._reserve(volume)
        else:
            raise StepError(f"volume {self.volume} was deleted")

    async def undo(self) -> None:
        """It reads the objects themselves, as the watch may not show the write yet."""
        if not self._wrote or self.done:
            return
        if self.volume:
            volume = await self._client.get(VOLUMES.path(name=self.volume), Volume)
            # Once the phase is Bound, the volume controller is finishing and must be left to it.
            if self._is_ours(volume) and volume.status.phase != "Bound":
                await self._set_claim_ref(volume, None, None)
            return
        claim = await self._client.get(self._path, Claim)
        selected = claim.metadata.annotations.get(SELECTED_NODE)
        if selected == self._node and not claim.spec.volume_name:
            await self._set_selected_node(claim, None)

    async def _reserve(self, volume: Volume) -> None:
        name, holder = volume.metadata.name, volume.spec.claim_ref
        if holder.name and not self._is_ours(volume):
            raise StepError(f"volume {name} went to claim {holder.namespace}/{holder.name}")
        if not holder.name and volume.metadata.resource_version != self._replaced:
            if self._asked:
                raise StepError(f"volume {name} was taken back from claim {self.name}")
            self._wrote = True
            reference = {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "namespace": self._choice.namespace,
                "name": self._choice.claim,
                "uid": self._choice.claim_uid,
            }
            await self._set_claim_ref(volume, reference, "yes")
            self._replaced = volume.metadata.resource_version
        self._asked = True

    async def _select_node(self, claim: Claim) -> None:
        if claim.metadata.resource_version == self._replaced:
            return
        selected = claim.metadata.annotations.get(SELECTED_NODE)
        if selected is None:
            if self._asked:  # This is how a driver says that it cannot provision there.
                raise StepError(f"provisioning failed for claim {self.name}")
            self._wrote = True
            await self._set_selected_node(claim, self._node)
            self._replaced = claim.metadata.resource_version
        elif selected != self._node:
            raise StepError(f"claim {self.name} is being provisioned for node {selected}")
        self._asked = True

    def _is_ours(self, volume: Volume) -> bool:
        holder, choice = volume.spec.claim_ref, self._choice
        named = (holder.namespace, holder.name) == (choice.namespace, choice.claim)
        return named and holder.uid in ("", choice.claim_uid)

    def _check_reach(self, volume: Volume) -> None:
        """A driver, or another writer, may have bound a volume that the core never saw."""
        required = volume.spec.node_affinity.required
        if required and not required.selects(self._labels):
            name = volume.metadata.name
            raise StepError(f"volume {name} is out of reach of {self._node}")

    async def _set_claim_ref(
        self, volume: Volume, reference: dict[str, str] | None, by_controller: str | None
    ) -> None:
        metadata = {
            "resourceVersion": volume.metadata.resource_version,
            "annotations": {_BOUND_BY_CONTROLLER: by_controller},
        }
        patch = {"metadata": metadata, "spec": {"claimRef": reference}}
        await self._client.patch(VOLUMES.path_of(volume.metadata), patch)

    async def _set_selected_node(self, claim: Claim, node: str | None) -> None:
        version = claim.metadata.resource_version
        metadata = {"resourceVersion": version, "annotations": {SELECTED_NODE: node}}
        await self._client.patch(self._path, {"metadata": metadata})
