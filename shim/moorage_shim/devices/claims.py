"""The watched claims: which belong to a pod, who pays for a shared one, and what they hold."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from moorage_api.v1 import constraints_pb2
from moorage_api.v1 import devices_pb2 as pb
from moorage_shim.devices import api, hami, messages
from moorage_shim.devices.allocations import Allocations
from moorage_shim.held import UNSCHEDULABLE, HeldError
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.objects import Pod
from moorage_shim.kube.watch import Watch

# How long a pod that has gone keeps its room while the controller deallocates its claims.
LINGER_SECONDS = 10.0

Sharing = constraints_pb2.DeviceClaim


class Claims:
    def __init__(
        self,
        client: KubeClient,
        pods: Mapping[str, Pod],
        send: Callable[[pb.DeviceObject], None],
        requeue_pod: Callable[[str], None],
        changed: Callable[[str], None],
    ) -> None:
        """`changed` is told the path of each claim that has."""
        self._pods, self._requeue_pod, self._changed = pods, requeue_pod, changed
        self.watch = Watch(client, api.CLAIMS, api.ResourceClaim, self._on_claim, optional=True)
        self.templates = Watch(
            client, api.TEMPLATES, api.ClaimTemplate, self._on_template, optional=True
        )
        self.template_listeners: list[Callable[[str], None]] = []  # told the namespace
        self.allocations = Allocations(send)
        #: By UID: the version whose allocation is being cleared, and until when that may land.
        self.clearing: dict[str, tuple[str, float]] = {}
        self._users: dict[str, dict[str, None]] = {}  # the pods that name each claim or template
        self._reserved: dict[str, int] = {}  # how many claims list each pod
        self._lingering: dict[str, float] = {}

    def of(self, pod: Pod, *, placed: bool = False) -> Iterator[tuple[str, api.ResourceClaim]]:
        """Each with the pod's name for it. Raises `HeldError` for one that it cannot have."""
        for entry in api.pod_claims(pod.spec):
            try:
                if claim := self._find(pod, entry, placed):
                    yield entry.name, claim
            except HeldError:
                if not placed:
                    raise

    def extended(self, pod: Pod) -> api.ResourceClaim | None:
        claim = self.watch.objects.get(f"{pod.metadata.namespace}/{extended_name(pod)}")
        return claim if claim and claim.key == f"{pod.metadata.uid}/{api.EXTENDED}" else None

    def constraints(self, pod: Pod, *, placed: bool) -> bytes:
        """Pods of one template have the same, unless one waits with its claim allocated."""
        uid, claims = pod.metadata.uid, []
        for name, claim in self.of(pod, placed=placed) if pod.spec.resource_claims else ():
            claims.append(message := messages.claim_message(name, claim.spec))
            pinned = not placed and self.allocations.exists(claim.key)
            if pinned or claim.key != f"{uid}/{name}":
                message.key = claim.key
            # One that has its devices needs no room for more.
            message.sharing = self._sharing(uid, claim) or (
                Sharing.SHARING_UNSETTLED if pinned else Sharing.SHARING_UNSPECIFIED
            )
        if not placed and self.allocations.exists(key := f"{uid}/{api.EXTENDED}"):
            claims.append(constraints_pb2.DeviceClaim(name=api.EXTENDED, key=key))
        return (
            constraints_pb2.Constraints(device_claims=claims).SerializeToString() if claims else b""
        )

    def lingers(self, uid: str) -> bool:
        """A pod's devices are free only once deallocated, and a preemptor must wait for that."""
        now = time.monotonic()
        if uid in self._reserved and uid not in self._lingering:
            self._lingering[uid] = now + LINGER_SECONDS
            asyncio.get_running_loop().call_later(
                LINGER_SECONDS, partial(self._stop_lingering, uid)
            )
        return uid in self._reserved and now < self._lingering[uid]

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod is not None
        uid = pod.metadata.uid
        if pod.spec.resource_claims:
            before, after = _names(old), _names(new)
            for name in before ^ after:
                users = self._users.setdefault(name, {})
                users.update({uid: None}) if name in after else users.pop(uid)
                if not users:
                    del self._users[name]
                for other in users if len(users) <= 2 else ():  # it is shared now, or no more
                    self._requeue_pod(other)
        key = f"{uid}/{hami.CLAIM}"
        if new is None and self.allocations.is_stored(key):
            self.allocations.store(key, uid, None)
        elif new and new.spec.node_name and hami.ALLOCATED in new.metadata.annotations:  # noqa: SIM102
            if not self.allocations.is_stored(key):  # its owner can edit the annotation
                self.allocations.store(key, uid, hami.allocation_message(new))

    def _find(self, pod: Pod, entry: api.PodClaim, placed: bool) -> api.ResourceClaim | None:
        namespace, uid, name = pod.metadata.namespace, pod.metadata.uid, entry.resource_claim_name
        if template := entry.resource_claim_template_name:
            made = [each for each in pod.status.resource_claim_statuses if each.name == entry.name]
            if made and not (name := made[0].resource_claim_name):
                return None
            if not made and f"{namespace}/{template}" not in self.templates.objects:
                raise HeldError(UNSCHEDULABLE, f'resourceclaimtemplate "{template}" not found')
        claim, called = self.watch.objects.get(f"{namespace}/{name}"), f'resourceclaim "{name}"'
        if claim is None and template:  # Soon over, so it is not worth a write.
            raise HeldError("", f"it waits for its claim from resourceclaimtemplate {template}")
        if claim is None:
            raise HeldError(UNSCHEDULABLE, f"{called} not found")
        is_anothers = claim.key != claim.metadata.uid and claim.pod_uid != uid
        if claim.pod_uid != uid if template else is_anothers and not claim.status.allocation:
            raise HeldError(UNSCHEDULABLE, f"{called} was not created for this pod")
        if claim.metadata.deletion_timestamp and not placed:
            raise HeldError(UNSCHEDULABLE, f"{called} is being deleted")
        if len(claim.status.reserved_for) >= api.MAX_RESERVED and uid not in claim.consumers:
            raise HeldError(UNSCHEDULABLE, f"{called} is in use by {api.MAX_RESERVED} pods")
        return claim

    def _sharing(self, uid: str, claim: api.ResourceClaim) -> "Sharing.Sharing.ValueType":
        """The first of its pods that is still there pays for it."""
        holder = next((each for each in claim.consumers if each in self._pods), None)
        if holder is not None:
            return Sharing.SHARING_UNSPECIFIED if holder == uid else Sharing.SHARING_GUEST
        alone = len(self._users.get(claim.metadata.key, ())) <= 1
        return Sharing.SHARING_UNSPECIFIED if alone else Sharing.SHARING_UNSETTLED

    def _on_claim(self, old: api.ResourceClaim | None, new: api.ResourceClaim | None) -> None:
        claim = new or old
        assert claim is not None
        meta = claim.metadata
        self.clearing.pop(meta.uid, None)
        if new is not None:
            message = messages.allocation_message(new)
            self.allocations.store(new.key, meta.uid, message, meta.resource_version)
        if old is not None and (new is None or new.key != old.key):
            self.allocations.store(old.key, meta.uid, None)
        before, after = (set(each.consumers if each else ()) for each in (old, new))
        for uid in before ^ after:
            if count := self._reserved.pop(uid, 0) + (1 if uid in after else -1):
                self._reserved[uid] = count
        if not (old and new and _same_for_pods(old, new)):
            users = *self._users.get(meta.key, ()), *(before - after), claim.pod_uid
            for uid in filter(None, users):
                self._requeue_pod(uid)
        self._changed(api.CLAIMS.path_of(meta))

    def _on_template(self, old: api.ClaimTemplate | None, new: api.ClaimTemplate | None) -> None:
        template = new or old
        assert template is not None
        for uid in self._users.get(f"template {template.metadata.key}", ()):
            self._requeue_pod(uid)
        for listener in self.template_listeners:
            listener(template.metadata.namespace)

    def _stop_lingering(self, uid: str) -> None:
        self._lingering[uid] = 0
        self._requeue_pod(uid)
        asyncio.get_running_loop().call_later(LINGER_SECONDS, self._lingering.pop, uid)


def extended_name(pod: Pod) -> str:
    """Always the same, so that a second attempt finds the first one's claim."""
    return f"{pod.metadata.name[:200].rstrip('.-')}-extended-resources-{pod.metadata.uid[:8]}"


def _same_for_pods(old: api.ResourceClaim, new: api.ResourceClaim) -> bool:
    """As it is when only a finalizer was added. The spec cannot change."""
    before, after = (
        (each.status, each.key, each.pod_uid, each.metadata.deletion_timestamp)
        for each in (old, new)
    )
    return before == after


def _names(pod: Pod | None) -> set[str]:
    """The claims that it names, and the templates from which none has been made yet."""
    if pod is None:
        return set()
    namespace = pod.metadata.namespace
    made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    return {
        f"{namespace}/{name}"
        if (name := entry.resource_claim_name or made.get(entry.name))
        else f"template {namespace}/{entry.resource_claim_template_name}"
        for entry in api.pod_claims(pod.spec)
    }
