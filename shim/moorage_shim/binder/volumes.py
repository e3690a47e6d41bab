"""Binds a pod's waiting claims, as the core chose, before the pod itself is bound."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import anyio

from moorage_api.v1.constraints_pb2 import VolumeChoice
from moorage_shim.backoff import Backoff
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import (
    ApiError,
    ConflictError,
    KubeError,
    UnreachableError,
    WritesStoppedError,
)
from moorage_shim.translate.constraints_fields import Requirement
from moorage_shim.translate.storage import CLAIMS, SELECTED_NODE, VOLUMES, Claim, Volume

TIMEOUT_SECONDS = 600.0
FIRST_POLL_SECONDS, LAST_POLL_SECONDS = 0.02, 2.0
_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"


class VolumeBindingError(KubeError):
    """A claim could not be bound for the chosen node, so the pod must not be."""


async def bind_volumes(
    client: KubeClient,
    node_name: str,
    choices: Sequence[VolumeChoice],
    node_labels: Mapping[str, str] | None = None,
    seconds: float = TIMEOUT_SECONDS,
) -> None:
    """Return once every claim is bound to a volume that a node with `node_labels` can reach.

    On failure, the writes that have not yet led to a binding are undone. On cancellation they
    stay: the next leader reads the choice from the objects and carries on with it.
    """
    bindings = [_ClaimBinding(client, choice, node_name, node_labels) for choice in choices]
    try:
        with anyio.move_on_after(seconds):
            await _drive(bindings)
            return
        names = ", ".join(each.name for each in bindings if not each.done)
        raise VolumeBindingError(f"claim {names} was not bound within {seconds:g} s")
    except WritesStoppedError:
        raise
    except KubeError as error:
        for binding in bindings:
            with suppress(KubeError):  # What cannot be undone stays valid for the next attempt.
                await binding.undo()
        raise VolumeBindingError(f"cannot bind volumes: {error}") from None


async def _drive(bindings: list["_ClaimBinding"]) -> None:
    backoff = Backoff(FIRST_POLL_SECONDS, LAST_POLL_SECONDS)
    while True:
        for binding in bindings:
            try:
                await binding.advance()
            except (ConflictError, UnreachableError):
                continue  # The next round reads what is there now.
            except ApiError as error:
                if error.code < 500:
                    raise
        if all(binding.done for binding in bindings):
            return
        await anyio.sleep(backoff.pause())


class _ClaimBinding:
    """One claim's way to a volume. Every write has the version just read as its precondition."""

    def __init__(
        self, client: KubeClient, choice: VolumeChoice, node: str, labels: Mapping[str, str] | None
    ) -> None:
        self.name = f"{choice.namespace}/{choice.claim}"
        self.done = False
        self._client = client
        self._choice = choice
        self._node = node
        self._labels = labels
        self._path = CLAIMS.path(choice.namespace, choice.claim)
        self._asked = False
        """The request is known to have been in place, whoever wrote it."""
        self._wrote = False

    async def advance(self) -> None:
        if self.done:
            return
        claim = await self._client.get(self._path, Claim)
        if claim.metadata.uid != self._choice.claim_uid:
            raise VolumeBindingError(f"claim {self.name} was replaced")
        if claim.is_bound:
            self._check_reach(await self._volume(claim.spec.volume_name))
            self.done = True
        elif self._choice.volume:
            await self._reserve(await self._volume(self._choice.volume))
        else:
            await self._select_node(claim)

    async def undo(self) -> None:
        if not self._wrote or self.done:
            return
        if self._choice.volume:
            volume = await self._volume(self._choice.volume)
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
            raise VolumeBindingError(
                f"volume {name} went to claim {holder.namespace}/{holder.name}"
            )
        if not holder.name:
            if self._asked:
                raise VolumeBindingError(f"volume {name} was taken back from claim {self.name}")
            self._wrote = True
            reference = {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "namespace": self._choice.namespace,
                "name": self._choice.claim,
                "uid": self._choice.claim_uid,
            }
            await self._set_claim_ref(volume, reference, "yes")
        self._asked = True

    async def _select_node(self, claim: Claim) -> None:
        selected = claim.metadata.annotations.get(SELECTED_NODE)
        if selected is None:
            if self._asked:  # This is how a driver says that it cannot provision there.
                raise VolumeBindingError(f"provisioning failed for claim {self.name}")
            self._wrote = True
            await self._set_selected_node(claim, self._node)
        elif selected != self._node:
            raise VolumeBindingError(f"claim {self.name} is being provisioned for node {selected}")
        self._asked = True

    def _is_ours(self, volume: Volume) -> bool:
        holder, choice = volume.spec.claim_ref, self._choice
        named = (holder.namespace, holder.name) == (choice.namespace, choice.claim)
        return named and holder.uid in ("", choice.claim_uid)

    def _check_reach(self, volume: Volume) -> None:
        """A driver, or another writer, may have bound a volume that the core never saw."""
        required, labels = volume.spec.node_affinity.required, self._labels
        if required is None or labels is None:
            return
        for term in required.node_selector_terms:
            stated = term.match_expressions or term.match_fields
            if stated and all(_meets(each, labels) for each in term.match_expressions):
                return
        raise VolumeBindingError(f"volume {volume.metadata.name} is out of reach of {self._node}")

    async def _volume(self, name: str) -> Volume:
        return await self._client.get(VOLUMES.path(name=name), Volume)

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


def _meets(requirement: Requirement, labels: Mapping[str, str]) -> bool:
    value, operator = labels.get(requirement.key), requirement.operator
    if operator in ("In", "NotIn"):
        return (value in requirement.values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    bound = requirement.values[0] if requirement.values else ""
    if value is None or not (value.isdecimal() and bound.isdecimal()):
        return False
    return int(value) > int(bound) if operator == "Gt" else int(value) < int(bound)
