"""Evicts pods in two steps, so that a crash cannot leave half of a gang running.

All of an application's victims are marked before the first is deleted. A new leader that finds
every running pod of an application marked knows that the eviction was under way, and finishes it.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from moorage_shim.binder.events import EventRecorder
from moorage_shim.binder.pod_status import Cause, patch_status
from moorage_shim.binder.pod_writes import PodWrites
from moorage_shim.binder.traffic import Traffic
from moorage_shim.cluster import Cluster
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import ForbiddenError, InvalidError
from moorage_shim.kube.objects import CAPPED, PODS, Pod
from moorage_shim.settings import Settings
from moorage_shim.translate.pods import ApplicationKey, application_key

# A Job's podFailurePolicy reads this condition to tell a preemption from a failure.
MARK, MARK_REASON = "DisruptionTarget", "PreemptionByScheduler"
# Passing a cap is the job's own failure, which a policy that ignores disruptions must not retry.
CAP_REASON = "RuntimeCapExceeded"
CAP_NEAR = "RuntimeCapNear"  # the event that comes before


@dataclass(slots=True)
class _Victims:
    unmarked: set[str] = field(default_factory=set)
    causes: dict[str, Cause] = field(default_factory=dict)


class Evictor:
    def __init__(
        self, client: KubeClient, settings: Settings, cluster: Cluster, events: EventRecorder
    ) -> None:
        self._client = client
        self._settings = settings
        self._cluster, self._pods = cluster, cluster.pods
        self._events = events
        # Evictions free room, so they do not wait for the binds.
        self.marks = PodWrites[Cause](cluster.pods, self._mark, Traffic())
        self.deletions = PodWrites[Cause](cluster.pods, self._delete, Traffic())
        self._victims: dict[str, _Victims] = {}
        self._application_of: dict[str, str] = {}

    def evict(self, pod: Pod, application: str, message: str, capped: bool) -> None:
        uid = pod.metadata.uid
        if uid in self.marks.wishes:
            return
        victims = self._victims.setdefault(application, _Victims())
        victims.unmarked.add(uid)
        victims.causes[uid] = Cause(CAP_REASON if capped else "Preempted", message)
        self._application_of[uid] = application
        self.marks.want(uid, Cause(CAP_REASON if capped else MARK_REASON, message))

    def finish_interrupted(self) -> None:
        running: dict[ApplicationKey, list[Pod]] = defaultdict(list)
        if any(map(_is_marked, self._pods.values())):
            for pod in self._pods.values():
                stays = pod.spec.node_name and not pod.metadata.deletion_timestamp
                if stays and self._settings.schedules(pod):
                    running[application_key(pod)].append(pod)
        for pods in running.values():
            if all(map(_is_marked, pods)):
                for pod in pods:
                    uid = pod.metadata.uid
                    capped = pod.status.condition(CAPPED) is not None
                    what = "a stop at its run-time cap" if capped else "a preemption"
                    self.evict(pod, uid, f"finishing {what} that was interrupted", capped)
                    if changes := self._cluster.changes:
                        changes.pod(uid)

    def pod_gone(self, uid: str) -> None:
        self._marked(uid)
        self.marks.forget(uid)
        self.deletions.forget(uid)

    def abandon(self) -> None:
        self._victims.clear()
        self._application_of.clear()

    async def _mark(self, pod: Pod, cause: Cause) -> None:
        if not (pod.metadata.deletion_timestamp or _is_marked(pod)):
            kind = CAPPED if cause.reason == CAP_REASON else MARK
            status = {"conditions": [cause.condition(kind, "True")]}
            # A webhook that forbids the mark for good must not keep the room from being freed.
            with suppress(ForbiddenError, InvalidError):
                await patch_status(self._client, pod, status, if_unchanged=False)
        self._marked(pod.metadata.uid)

    def _marked(self, uid: str) -> None:
        if (application := self._application_of.pop(uid, None)) is None:
            return
        victims = self._victims[application]
        victims.unmarked.remove(uid)
        if not victims.unmarked:
            del self._victims[application]
            for victim, cause in victims.causes.items():
                if victim in self._pods:
                    self.deletions.want(victim, cause)

    async def _delete(self, pod: Pod, cause: Cause) -> None:
        meta = pod.metadata
        if not meta.deletion_timestamp:
            # No grace period is given, so the pod's own applies.
            await self._client.delete(PODS.path_of(meta), meta.uid)
            self._events.record("v1", "Pod", meta, *cause, warning=cause.reason == CAP_REASON)


def _is_marked(pod: Pod) -> bool:
    mark = pod.status.condition(MARK)
    preempted = mark is not None and (mark.status, mark.reason) == ("True", MARK_REASON)
    return preempted or pod.status.condition(CAPPED) is not None
