"""A pod by itself, a group of pods, and the Deployment, whose pods are queued one by one."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import ClassVar

import msgspec

from moorage_shim.kube.meta import Kind, Meta
from moorage_shim.kube.objects import PODS, Pod, PodSpec
from moorage_shim.workloads.api import names
from moorage_shim.workloads.api.conditions import Type
from moorage_shim.workloads.api.names import GROUP
from moorage_shim.workloads.api.workload import Json
from moorage_shim.workloads.kinds.access import Access
from moorage_shim.workloads.kinds.base import JobError, Outcome
from moorage_shim.workloads.kinds.pod_job import PodJob, is_live
from moorage_shim.workloads.pods import Member

GROUP_NAME = f"{GROUP}/pod-group-name"
TOTAL_COUNT = f"{GROUP}/pod-group-total-count"
FAST_ADMISSION = f"{GROUP}/pod-group-fast-admission"
SERVING = f"{GROUP}/pod-group-serving"
RETRIABLE = f"{GROUP}/retriable-in-group"
ROLE_HASH = f"{GROUP}/role-hash"
#: On a group's Workload. The pods have no finalizer, and may be deleted once they have succeeded.
SUCCESSES = "moorage.io/succeeded-pods"
MAX_POD_SETS = 18


class Deployment:
    KIND = "Deployment"
    API = Kind("apps/v1", "deployments")

    @classmethod
    def access(cls) -> list[Access]:
        return [Access(cls.API, queued=True)]


class SinglePod(PodJob):
    KIND: ClassVar[str] = "Pod"
    API: ClassVar[Kind] = PODS

    @classmethod
    def access(cls) -> list[Access]:
        return [Access(cls.API, ("get", "patch", "delete"), ("patch",), queued=True)]

    def samples(self) -> list[tuple[Member, int]]:
        return [(self.members[0], 1)]

    def outcome(self) -> Outcome | None:
        ended = next((pod.status.phase for pod, _ in self.members if pod.finished), None)
        return Outcome(ended == "Succeeded", f"Its pod has {ended.lower()}") if ended else None


def group_name(pod: Meta) -> str:
    return pod.annotations.get(GROUP_NAME) or pod.labels.get(GROUP_NAME, "")


def role_of(spec: PodSpec) -> str:
    """Names a pod set by the fields that admission reads."""
    raw = spec.node_selector, spec.affinity, spec.tolerations, spec.topology_spread_constraints
    shape = [
        [_value(one) for one in (*raw, spec.resource_claims)],
        [spec.runtime_class_name, spec.priority, spec.overhead],
        spec.resources and spec.resources.requests,
        *(
            [(c.resources and c.resources.requests) or None, c.restart_policy, _value(c.ports)]
            for c in (*spec.init_containers, *spec.containers)
        ),
    ]
    return hashlib.sha256(msgspec.json.encode(shape, order="sorted")).hexdigest()[:8]


def _value(raw: msgspec.Raw) -> object:
    return msgspec.json.decode(raw) if raw else None


def success_of(pod: Pod, pod_set: str) -> str:
    return f"{pod_set}:{pod.metadata.uid[:8]}"


class GroupOfPods(PodJob, kw_only=True):
    """Its Workload has no owner: it outlives an eviction, which deletes every pod."""

    KIND: ClassVar[str] = "Pod"
    API: ClassVar[Kind] = PODS

    #: What its Workload's annotation should say.
    successes: str = ""

    def count_successes(self, seen: Iterable[str]) -> None:
        """`seen` has those of pods that may have gone before they were recorded."""
        assert self.workload
        if self._says(SERVING, "true"):
            return
        known = {*seen, *self.workload.metadata.annotations.get(SUCCESSES, "").split()}
        known.update(success_of(*one) for one in self.members if one.pod.did_its_work)
        self.successes = " ".join(sorted(known))
        counted = Counter(one.partition(":")[0] for one in known)
        self.succeeded = counted | Counter(self.workload.status.reclaimable)

    def is_spent(self) -> bool:
        assert self.workload
        if self.workload.status.true(Type.FINISHED):
            return all(is_live(pod) and not self.runs(pod) for pod, _ in self.members)
        lacking, others = self.absent(), len(self.strangers)
        return not self.members or (not self.holds_quota and 0 < lacking <= others)

    def samples(self) -> list[tuple[Member, int]]:
        usable = [one for one in self.members if is_live(one.pod) or self._is_done(one.pod)]
        totals = {pod.metadata.annotations.get(TOTAL_COUNT, "") for pod, _ in usable}
        text = totals.pop()
        if totals or not (text.isdecimal() and len(text) < 10 and int(text)):
            raise self._fault(f"needs the same number in {TOTAL_COUNT} on each of its pods")
        if self.strangers:
            raise self._fault("has pods that name different queues")
        if self._says(FAST_ADMISSION, "true"):
            return [(usable[0], int(text))]
        if len(usable) < int(text):
            raise JobError("WaitingForPods", f"Pod group {self.name} waits for its {text} pods")
        counts = Counter(name for _, name in usable[: int(text)])
        if len(counts) > MAX_POD_SETS:
            raise self._fault(f"has more than {MAX_POD_SETS} different shapes of pod")
        samples = {one.pod_set: one for one in reversed(usable)}
        return [(samples[name], count) for name, count in sorted(counts.items())]

    def shape_workload(self, metadata: Json) -> None:
        del metadata["ownerReferences"], metadata["labels"][names.JOB_UID_LABEL]
        metadata["annotations"][names.GROUP_WORKLOAD] = "true"
        if self._says(RETRIABLE, "false"):
            metadata["annotations"][RETRIABLE] = "false"

    def surplus(self) -> list[Pod]:
        """The newest of those that have no node."""
        places, extra = Counter(self.remaining()), []
        for pod, name in sorted(self.live(), key=lambda one: not self._has_place(one.pod)):
            places[name] -= 1
            if places[name] < 0 and not pod.spec.node_name:
                extra.append(pod)
        return extra

    def absent(self) -> int:
        """How many pods it lacks."""
        if self._says(FAST_ADMISSION, "true"):
            return int(not self.live())
        present = Counter(name for _, name in self.live())
        return (Counter(self.remaining()) - present).total()

    def outcome(self) -> Outcome | None:
        if not self.workload or self._says(SERVING, "true"):
            return None
        done, left = sum(self.succeeded.values()), sum(self.remaining().values())
        is_over = all(pod.finished for pod, _ in self.members) and self._says(RETRIABLE, "false")
        # As in Kueue, a group that may not be retried also ends as succeeded.
        message = f"Pods succeeded: {done}/{done + left}"
        return Outcome(True, message) if is_over or not left else None

    def _has_place(self, pod: Pod) -> bool:
        return bool(pod.spec.node_name) or self.has_started(pod)

    def _is_done(self, pod: Pod) -> bool:
        return pod.did_its_work and not self._says(SERVING, "true")

    def _says(self, key: str, value: str) -> bool:
        objects = (self.workload, *(pod for pod, _ in self.members))
        return any(one.metadata.annotations.get(key) == value for one in objects if one)

    def _fault(self, problem: str) -> JobError:
        return JobError("InvalidPodGroup", f"Pod group {self.name} {problem}")
