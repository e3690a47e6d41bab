"""`moorage explain` with only a kubeconfig: the causes that the scheduler stored on the objects.

Every request is the caller's own, for one namespace, so the API server decides what may be seen.
The message of a preemption names the preemptor, who may be in another namespace, and is left out.
"""

from collections import Counter
from pathlib import Path
from typing import Generic, TypeVar
from urllib.parse import quote

from msgspec import field

from moorage_api.errors import MoorageError
from moorage_api.v1.query_pb2 import EventInfo, Explanation
from moorage_api.v1.workloads_pb2 import Outcome
from moorage_shim.binder.events import EVENTS
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import NotFoundError
from moorage_shim.kube.meta import Fields, Kind, Object
from moorage_shim.kube.objects import PODS, Pod
from moorage_shim.workloads.api import names
from moorage_shim.workloads.api.conditions import Reason, Type
from moorage_shim.workloads.api.queues import LocalQueue
from moorage_shim.workloads.api.workload import Workload
from moorage_shim.workloads.kinds import JOB_KINDS
from moorage_shim.workloads.workload_messages import outcome_of

T = TypeVar("T", bound=Object)

_ANY_JOB = ("", "application", "app")
#: With no namespace given, any other word before a slash is one.
_KINDS = (
    *_ANY_JOB,
    *("pod", "workload", "queue", "deployment", "replicaset", "statefulset", "daemonset"),
    *("leaderworkerset", "sparkcluster", *(kind.KIND.lower() for kind in JOB_KINDS)),
)
_SHORT_NAMES = {"wl": "workload", "kwl": "workload", "lq": "queue", "localqueue": "queue"}
_JOB_LABELS = {"jobset": "jobset.sigs.k8s.io/jobset-name"}
_MOST_CHOICES = 5
_STATES = {
    value: name.removeprefix("OUTCOME_").title().replace("_", "")
    for name, value in Outcome.items()
    if value
}
_REMEDIES = {
    "WaitingForQuota": "Ask for less, or end other jobs of this queue.",
    "ExceedsMaxQuota": "Ask for less, or have the ClusterQueue's quota raised.",
    "NoMatchingFlavor": "Change its resources, node selector or tolerations to suit a flavor.",
    "WaitingForRoom": "Ask for fewer or smaller pods, or declare a run-time limit for backfill.",
    "TopologyPlacementFailed": "Ask for fewer pods or a wider level, or only prefer the level.",
}


class _Listing(Fields, Generic[T]):
    items: list[T]


class _Subject(Fields):
    kind: str = ""


class _Event(Object):
    involved_object: _Subject = field(default_factory=_Subject)
    reason: str = ""
    message: str = ""
    last_timestamp: str | None = None


class _Namespace:
    def __init__(self, client: KubeClient, name: str) -> None:
        self._client, self.name = client, name

    async def all(self, kind: Kind, shape: type[T], **query: str) -> list[T]:
        path = kind.path(quote(self.name, safe=""))
        try:
            listing = await self._client.get(path, _Listing[shape], query)  # type: ignore[valid-type]
        except NotFoundError:  # Kueue's CRDs are optional.
            return []
        return listing.items


async def explain(kubeconfig: Path | None, words: str, namespace: str) -> Explanation:
    """`words` is NAME, KIND/NAME or NAMESPACE/NAME, or KIND/NAMESPACE/NAME."""
    *before, name = words.split("/")
    if not name or len(before) > 2:
        raise MoorageError("name one pod, job or LocalQueue, as NAME or KIND/NAME")
    kind = _kind(before[0]) if before else ""
    if len(before) == 2:
        namespace = before[1]
    elif not namespace and kind not in _KINDS:
        kind, namespace = "", before[0]
    async with KubeClient.from_kubeconfig(kubeconfig) as client:
        namespace = namespace or client.config.namespace
        found = await _look_up(_Namespace(client, namespace), kind, name)
    if found is None:
        raise MoorageError(
            f"namespace {namespace} has no {kind or 'pod, job or LocalQueue'} named {name} that "
            "is queued or has pods"
        )
    return found


def _kind(word: str) -> str:
    """As kubectl prints or takes it: `job`, `jobs` or `job.batch`."""
    word = word.lower().partition(".")[0].removesuffix("s")
    return _SHORT_NAMES.get(word, word)


async def _look_up(namespace: _Namespace, kind: str, name: str) -> Explanation | None:
    if kind == "queue":
        return await _local_queue(namespace, name)
    workloads = await namespace.all(names.WORKLOADS, Workload)
    pods = await namespace.all(PODS, Pod)
    workload = _one([each for each in workloads if _stands_for(each, kind, name)], name)
    named = [pod for pod in pods if pod.metadata.name == name and kind in ("", "pod")]
    if not workload and (members := named or [p for p in pods if _belongs_to(p, kind, name)]):
        pod = min(members, key=lambda pod: bool(pod.spec.node_name))
        waiting = (each for each in workloads if not each.status.true(Type.ADMITTED))
        if not (workload := next((each for each in waiting if _has(each, pod)), None)):
            return _pod(pod)
    if workload:
        return _workload(workload, await namespace.all(names.LOCAL_QUEUES, LocalQueue), pods)
    refusal = await _refusal(namespace, kind, name)
    return refusal or (None if kind else await _local_queue(namespace, name))


def _stands_for(workload: Workload, kind: str, name: str) -> bool:
    meta = workload.metadata
    known = [("workload", meta.name), *((o.kind.lower(), o.name) for o in meta.owner_references)]
    return any(called == name and kind in (*_ANY_JOB, what) for what, called in known)


def _has(workload: Workload, pod: Pod) -> bool:
    meta = workload.metadata
    named = pod.metadata.annotations.get(names.WORKLOAD_ANNOTATION) == meta.name
    return named or any(owner.uid == pod.metadata.uid for owner in meta.owner_references)


def _belongs_to(pod: Pod, kind: str, name: str) -> bool:
    labels, owner = pod.metadata.labels, pod.metadata.controller
    known = [(what, labels.get(label)) for what, label in _JOB_LABELS.items()]
    if owner:
        known.append((owner.kind.lower(), owner.name))
        if revision := labels.get("pod-template-hash"):
            known.append(("deployment", owner.name.removesuffix(f"-{revision}")))
    return any(called == name and kind in (*_ANY_JOB, what) for what, called in known)


def _one(workloads: list[Workload], name: str) -> Workload | None:
    workloads = [each for each in workloads if not each.status.true(Type.FINISHED)] or workloads
    if len(workloads) > 1:
        choices = (f"workload/{each.metadata.name}" for each in workloads[:_MOST_CHOICES])
        raise MoorageError(f"{name} is ambiguous: choose from {', '.join(choices)}")
    return workloads[0] if workloads else None


def _workload(workload: Workload, queues: list[LocalQueue], pods: list[Pod]) -> Explanation:
    meta, status, queue_name = workload.metadata, workload.status, workload.spec.queue_name
    answer = Explanation(kind="workload", name=meta.key, queue=f"LocalQueue {queue_name}")
    for each in sorted(status.conditions, key=lambda each: each.since):
        if each.status == "True":
            answer.history.append(
                EventInfo(time=each.since, kind="state", message=f"{each.type}: {each.reason}")
            )
    reserved, eviction = status.get(Type.QUOTA_RESERVED), status.true(Type.EVICTED)
    if eviction and eviction.reason == Reason.PREEMPTED:
        answer.preemption = "it was preempted, and queues again"
    stopped_as = _STATES.get(outcome_of(workload), "")
    if finished := status.true(Type.FINISHED):
        answer.state, answer.summary = stopped_as, finished.message or "it has ended"
    elif not status.reservation:
        answer.state = stopped_as or ("Waiting" if workload.is_active else "Deactivated")
        answer.reason = reserved.reason if reserved else ""
        answer.summary = reserved.message if reserved else "the scheduler has not looked at it yet"
        answer.remedies.extend(_remedies(workload, answer.reason))
        for queue in (each for each in queues if each.metadata.name == queue_name):
            answer.summary += f". {_standing(queue)}"
    elif eviction:
        answer.state, answer.reason = "Evicting", eviction.reason
        answer.summary = "it keeps its quota until its pods have gone"
    elif not status.true(Type.ADMITTED):
        answer.state, answer.summary = "Waiting", "it has quota, and waits for admission checks"
    else:
        members = [pod for pod in pods if _has(workload, pod)]
        waiting = [pod for pod in members if not pod.spec.node_name]
        answer.state = "Running" if len(waiting) < len(members) else "Admitted"
        answer.summary = f"{len(members) - len(waiting)} of its pods are on nodes"
        for pod in waiting[:1]:
            answer.summary += f"; {pod.metadata.name} waits: {_pod(pod).summary}"
    return answer


def _remedies(workload: Workload, reason: str) -> list[str]:
    meta = workload.metadata
    if workload.status.true(Type.SUSPENDED):
        return [f"Run moorage resume workload/{meta.name} -n {meta.namespace}."]
    if not workload.spec.active:
        return ["Submit it again, or have an administrator resume it."]
    return [_REMEDIES[reason]] if reason in _REMEDIES else []


def _standing(queue: LocalQueue) -> str:
    status = queue.status
    held = ", ".join(
        f"{each.total} {each.name} of flavor {flavor.name}"
        for flavor in status.flavors_reservation
        for each in flavor.resources
        if str(each.total) != "0"
    )
    return (
        f"LocalQueue {queue.metadata.name} has {status.pending_workloads or 0} waiting, and holds "
        f"{held or 'nothing'} in ClusterQueue {queue.spec.cluster_queue}"
    )


def _pod(pod: Pod) -> Explanation:
    answer = Explanation(kind="pod", name=pod.metadata.key, node=pod.spec.node_name)
    refusal = next((each for each in pod.status.conditions if each.type == "PodScheduled"), None)
    if pod.spec.node_name:
        answer.state = "Terminating" if pod.metadata.deletion_timestamp else pod.status.phase
        answer.summary = f"it is on node {pod.spec.node_name}"
    elif refusal:
        answer.state, answer.reason, answer.summary = "Waiting", refusal.reason, refusal.message
    else:
        answer.state = "Waiting"
        answer.summary = f"the scheduler {pod.spec.scheduler_name} has not looked at it yet"
    if pod.status.nominated_node_name and not pod.spec.node_name:
        answer.preemption = f"node {pod.status.nominated_node_name} is held for it"
    return answer


async def _refusal(namespace: _Namespace, kind: str, name: str) -> Explanation | None:
    """A job that could not be given a Workload has only events."""
    escaped = name.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")
    selector = f"involvedObject.name={escaped},type=Warning,source=moorage"
    events = [
        each
        for each in await namespace.all(EVENTS, _Event, fieldSelector=selector)
        if kind in (*_ANY_JOB, each.involved_object.kind.lower())
        and each.involved_object.kind not in ("Pod", "Workload")
        and not each.reason.startswith("Evict")
    ]
    if not events:
        return None
    last = max(events, key=lambda each: each.last_timestamp or "")
    return Explanation(
        kind=last.involved_object.kind.lower(),
        name=f"{namespace.name}/{name}",
        state="Not queued",
        reason=last.reason,
        summary=last.message,
    )


async def _local_queue(namespace: _Namespace, name: str) -> Explanation | None:
    queues = await namespace.all(names.LOCAL_QUEUES, LocalQueue)
    queue = next((each for each in queues if each.metadata.name == name), None)
    if queue is None:
        return None
    answer = Explanation(kind="queue", name=queue.metadata.key, state="Active")
    answer.summary = _standing(queue)
    if problem := queue.status.false(Type.ACTIVE):
        answer.state, answer.reason = "Inactive", problem.reason
        answer.summary += f". {problem.message}"
    causes = Counter(
        refusal.reason
        for each in await namespace.all(names.WORKLOADS, Workload)
        if each.spec.queue_name == name and not each.status.true(Type.FINISHED)
        if (refusal := each.status.false(Type.QUOTA_RESERVED))
    )
    if causes:
        answer.summary += f" ({', '.join(f'{n} {cause}' for cause, n in causes.most_common())})"
    return answer
