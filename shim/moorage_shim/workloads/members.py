"""Which Workload a pod belongs to, and which Workloads still have pods.

Pods and Workloads are indexed apart, under the owners that each one names, so the order in which
the two watches deliver does not matter.
"""

from collections import Counter
from collections.abc import Iterator

from moorage_shim.kube.meta import Meta
from moorage_shim.kube.objects import Pod
from moorage_shim.plugin import Membership
from moorage_shim.workloads.api.names import POD_SET_LABEL, WORKLOAD_ANNOTATION
from moorage_shim.workloads.api.workload import Workload
from moorage_shim.workloads.kinds import JOB_KINDS, spark

#: Namespace, kind, and a name or UID.
Owner = tuple[str, str, str]


def application_id(meta: Meta) -> str:
    """A Workload made again under the same name is another application."""
    return f"{meta.name}-{meta.uid[:8]}"


def _owners_of_pod(meta: Meta) -> Iterator[tuple[Owner, str]]:
    """Each with the pod set that it implies, the most exact first."""
    if name := meta.annotations.get(WORKLOAD_ANNOTATION):
        yield (meta.namespace, "Workload", name), meta.labels.get(POD_SET_LABEL, "")
    for kind in JOB_KINDS:
        if claim := kind.claim_of(meta):
            yield (meta.namespace, kind.KIND, claim.owner), claim.pod_set
    for spark_kind, claim in spark.claims_of(meta):
        yield (meta.namespace, spark_kind, claim.owner), claim.pod_set


def _owners_of_workload(meta: Meta) -> set[Owner]:
    named = [("Workload", meta.name)]
    named += [(kind, claim.owner) for kind, claim in spark.claims_of(meta)]
    if owner := meta.controller:
        named += [(owner.kind, owner.uid), (owner.kind, owner.name)]
    return {(meta.namespace, kind, name) for kind, name in named}


def _running_for(pod: Pod | None) -> set[Owner]:
    # With no grace left the kubelet is done with it, and only a finalizer keeps the object.
    if pod is None or pod.finished or pod.metadata.deletion_grace_period_seconds == 0:
        return set()
    return {owner for owner, _ in _owners_of_pod(pod.metadata)}


class Members:
    def __init__(self) -> None:
        self._workloads: dict[Owner, Workload] = {}
        self._pods: Counter[Owner] = Counter()
        self._counted: dict[str, tuple[Owner, ...]] = {}

    def on_workload(self, old: Workload | None, new: Workload | None) -> None:
        for owner in _owners_of_workload(old.metadata) if old else ():
            if self._workloads.get(owner) is old:
                del self._workloads[owner]
        if new:
            self._workloads.update(dict.fromkeys(_owners_of_workload(new.metadata), new))

    def on_pod(self, uid: str, pod: Pod | None) -> list[Workload]:
        """Returns the Workloads that may just have lost their last pod."""
        after = _running_for(pod)
        if not after and uid not in self._counted:
            return []
        before = set(self._counted.pop(uid, ()))
        if after:
            self._counted[uid] = tuple(after)
        self._pods.update(after - before)
        emptied = []
        for owner in before - after:
            self._pods[owner] -= 1
            if self._pods[owner] <= 0:
                del self._pods[owner]
                emptied.append(owner)
        return [self._workloads[owner] for owner in emptied if owner in self._workloads]

    def has_pods(self, workload: Workload) -> bool:
        """Terminating pods count."""
        return any(owner in self._pods for owner in _owners_of_workload(workload.metadata))

    def owned_by(self, namespace: str, kind: str, uid: str) -> Workload | None:
        return self._workloads.get((namespace, kind, uid))

    def member_of(self, pod: Pod) -> Membership | None:
        if not self._workloads:
            return None
        for owner, pod_set in _owners_of_pod(pod.metadata):
            if workload := self._workloads.get(owner):
                only = workload.spec.pod_sets[0].name if len(workload.spec.pod_sets) == 1 else ""
                return Membership(application_id(workload.metadata), pod_set or only)
        return None
