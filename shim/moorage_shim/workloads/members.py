"""Which Workload a pod belongs to.

Pods and Workloads are indexed apart, under the owners that each one names, so the order in which
the two watches deliver does not matter.

Whoever can write a pod can write any owner into it. So the claims of a pod are read once, and no
later edit moves it into a Workload's quota or out of it.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from moorage_shim.kube.meta import Meta
from moorage_shim.kube.objects import Pod
from moorage_shim.plugin import Membership
from moorage_shim.workloads import topology_requests
from moorage_shim.workloads.api.names import POD_SET_LABEL, WORKLOAD_ANNOTATION
from moorage_shim.workloads.api.workload import Workload
from moorage_shim.workloads.kinds import JOB_KINDS, built_in_owner, is_of_job, is_of_pods, spark
from moorage_shim.workloads.kinds.base import Owner, QueuedJob, names_of
from moorage_shim.workloads.pods import Member, Pods


def application_id(meta: Meta) -> str:
    """A Workload made again under the same name is another application."""
    return f"{meta.name}-{meta.uid[:8]}"


def _claims_of(meta: Meta) -> dict[Owner, str]:
    """The pod set that it claims of each owner. The first owner with a Workload has the pod."""
    claims = [(kind.KIND, claim) for kind in JOB_KINDS if (claim := kind.claim_of(meta))]
    named = [(kind, claim.owner, claim.pod_set) for kind, claim in claims]
    if name := meta.annotations.get(WORKLOAD_ANNOTATION):
        named.append(("Workload", name, ""))
    named += [(kind, claim.owner, claim.pod_set) for kind, claim in spark.claims_of(meta)]
    label = meta.labels.get(POD_SET_LABEL, "")
    return {Owner(meta.namespace, kind, name): pod_set or label for kind, name, pod_set in named}


def _owners_of(meta: Meta) -> set[Owner]:
    """The pods of a built-in kind are known by their job, so naming its Workload is not enough."""
    if is_of_pods(meta):
        return {Owner(meta.namespace, "Workload", meta.name)}
    owner = meta.controller
    owners = (
        names_of(meta.namespace, owner.kind, owner) if owner and built_in_owner(meta) else set()
    )
    if is_of_job(meta):
        return owners
    if owner:  # A built-in kind may have the same name, in another group.
        in_group = f"{owner.kind}.{owner.api_version.partition('/')[0]}"
        owners.add(Owner(meta.namespace, owner.kind, owner.uid))
        owners.add(Owner(meta.namespace, in_group, owner.name))
    named = [("Workload", meta.name), *((kind, one.owner) for kind, one in spark.claims_of(meta))]
    return owners | {Owner(meta.namespace, kind, name) for kind, name in named}


def _parents_in(job: QueuedJob) -> dict[Owner, Owner]:
    """What a job says of the one that made it, and of one that it has made."""
    meta, parents = job.metadata, {}
    if made_by := built_in_owner(meta):
        parent = Owner(meta.namespace, made_by[1].kind, made_by[1].uid)
        parents[Owner(meta.namespace, job.KIND, meta.name)] = parent
    if made := job.runs_through():
        parents[Owner(meta.namespace, *made)] = Owner(meta.namespace, job.KIND, meta.uid)
    return parents


@dataclass(slots=True)
class _Claimant:
    claims: dict[Owner, str]
    #: It ran before it was first seen, so its claims may have been added since it started.
    doubtful: bool


class Members:
    """`charges` says whether all that a pod asks for would be charged to a Workload's queue."""

    def __init__(self, charges: Callable[[Workload, Pod], bool]) -> None:
        self._charges = charges
        self._workloads: dict[Owner, Workload] = {}
        self._pods: dict[Owner, dict[str, Member]] = {}
        self._claimants: dict[str, _Claimant] = {}
        #: By a job that is part of another, that other.
        self._parents: dict[Owner, Owner] = {}
        #: By Workload UID and pod set, under its present admission.
        self._succeeded: dict[str, Counter[str]] = {}

    def on_workload(self, old: Workload | None, new: Workload | None) -> None:
        for owner in _owners_of(old.metadata) if old else ():
            if self._workloads.get(owner) is old:
                del self._workloads[owner]
        if new:
            self._workloads.update(dict.fromkeys(_owners_of(new.metadata), new))
        if old and not (new and new.status.reservation):
            self._succeeded.pop(old.metadata.uid, None)

    def on_job(self, old: QueuedJob | None, new: QueuedJob | None) -> None:
        """A pod that has joined a job's parent stays with it, also once that job has gone."""
        for child in _parents_in(old) if old else ():
            self._parents.pop(child, None)
        for child, parent in _parents_in(new).items() if new else ():
            self._parents[child] = parent
            for uid, member in self._pods.get(child, {}).items():
                if parent not in self.claims(uid):
                    self.claims(uid)[parent] = member.pod_set
                    self._pods.setdefault(parent, {})[uid] = member

    def on_pod(self, old: Pod | None, new: Pod | None, *, held: bool = False) -> Workload | None:
        """Returns the pod's Workload. `held`: Moorage keeps the pod back until it has marked it."""
        pod = new or old
        assert pod
        uid = pod.metadata.uid
        # An integration may still add its labels while it keeps the pod behind a gate.
        if new and (old is None or held or old.spec.scheduling_gates):
            self._forget(uid)
            if claims := _claims_of(new.metadata):
                for child in claims.keys() & self._parents.keys():
                    claims.setdefault(self._parents[child], claims[child])
                self._claimants[uid] = _Claimant(claims, doubtful=bool(new.spec.node_name))
        workload, pod_set = self._find(uid)
        if new:
            for owner, claimed in self.claims(uid).items():
                self._pods.setdefault(owner, {})[uid] = Member(new, claimed)
        else:
            self._forget(uid)
            if workload and pod.status.phase == "Succeeded":
                self._succeeded.setdefault(workload.metadata.uid, Counter())[pod_set] += 1
        return workload

    def add_claim(self, pod: Pod, owner: Owner) -> None:
        """For an owner that the pod's controllers lead to."""
        uid, pod_set = pod.metadata.uid, pod.metadata.labels.get(POD_SET_LABEL, "")
        claimant = self._claimants.setdefault(uid, _Claimant({}, bool(pod.spec.node_name)))
        claimed = claimant.claims.setdefault(owner, pod_set)
        self._pods.setdefault(owner, {})[uid] = Member(pod, claimed)

    def has_workload(self, uid: str) -> bool:
        return uid in self._claimants and self._find(uid)[0] is not None

    def claims(self, uid: str) -> dict[Owner, str]:
        return self._claimants[uid].claims if uid in self._claimants else {}

    def claimants(self) -> Iterable[str]:
        return self._claimants.keys()

    def claimants_of(self, job: QueuedJob) -> Iterable[str]:
        owners = names_of(job.metadata.namespace, job.KIND, job.metadata)
        return (uid for owner in owners for uid in self._pods.get(owner, ()))

    def claimants_in(self, namespace: str) -> Iterable[str]:
        return (
            uid for one, pods in self._pods.items() if one.namespace == namespace for uid in pods
        )

    def pods_of(self, workload: Workload) -> Pods:
        meta = workload.metadata
        found = [self._pods[owner] for owner in _owners_of(meta) if owner in self._pods]
        members = found[0] if len(found) == 1 else {k: v for one in found for k, v in one.items()}
        return Pods(members, self._succeeded.get(meta.uid, {}))

    def owned_by(self, namespace: str, kind: str, uid: str) -> Workload | None:
        return self._workloads.get(Owner(namespace, kind, uid))

    def member_of(self, pod: Pod) -> Membership | None:
        """A doubtful pod that the Workload's queue would not pay for is left to the queue file."""
        workload, pod_set = self._find(pod.metadata.uid)
        if workload is None:
            return None
        claimant = self._claimants[pod.metadata.uid]
        claimant.doubtful = claimant.doubtful and not self._charges(workload, pod)
        if claimant.doubtful:
            return None
        rank = topology_requests.rank(pod.metadata, workload, pod_set)
        return Membership(application_id(workload.metadata), pod_set, rank)

    def claimed_by(self, pod: Pod) -> tuple[Workload | None, str]:
        """Its Workload and pod set, also if it has finished."""
        claims = self.claims(pod.metadata.uid)
        return self._first_of(claims or (_claims_of(pod.metadata) if pod.finished else {}))

    def _find(self, uid: str) -> tuple[Workload | None, str]:
        return self._first_of(self.claims(uid))

    def _first_of(self, claims: dict[Owner, str]) -> tuple[Workload | None, str]:
        for owner, pod_set in claims.items():
            if workload := self._workloads.get(owner):
                return workload, pod_set or workload.only_pod_set
        return None, ""

    def _forget(self, uid: str) -> None:
        for owner in self.claims(uid):
            del self._pods[owner][uid]
            if not self._pods[owner]:
                del self._pods[owner]
        self._claimants.pop(uid, None)
