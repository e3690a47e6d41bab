"""What a Workload's pods show: whether any is left, and whether they are ready."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from moorage_shim.kube.meta import parse_time
from moorage_shim.kube.objects import Pod
from moorage_shim.workloads.api.workload import Workload


class Member(NamedTuple):
    pod: Pod
    #: Empty if it names none.
    pod_set: str


@dataclass(frozen=True, slots=True)
class Pods:
    #: By UID. Pods that have finished are not among them.
    members: Mapping[str, Member] = field(default_factory=dict)
    succeeded: Mapping[str, int] = field(default_factory=dict)

    def any_running(self) -> bool:
        """On a node, and not asked to stop."""
        return any(pod.spec.node_name for pod, _ in self._live())

    def running(self, workload: Workload) -> Counter[str]:
        """By pod set, those that are on a node, and not asked to stop."""
        return Counter(
            name or workload.only_pod_set for pod, name in self._live() if pod.spec.node_name
        )

    def awaited_until(self, now: float, patience: float) -> float:
        """A time after `now` until which some pod keeps the quota taken, or 0 if none does.

        A terminating pod does, until `patience` after the end of its grace period. By then its
        node must be dead, and the pod could stay for ever.
        """
        for pod, _ in self.members.values():
            meta = pod.metadata
            if not meta.deletion_timestamp:
                return math.inf
            # With no grace left the kubelet is done with it, and only a finalizer keeps the object.
            limit = parse_time(meta.deletion_timestamp) + patience
            if meta.deletion_grace_period_seconds and limit > now:
                return limit
        return 0

    def any_terminating(self) -> bool:
        return any(pod.metadata.deletion_grace_period_seconds for pod, _ in self.members.values())

    def are_ready(self, workload: Workload, *, started: bool) -> bool:
        """Once it has `started`, a job may shrink, and is ready while all that it has left are."""
        live, admission = list(self._live()), workload.status.admission
        if not (live and admission):
            return False
        if started and all(pod.status.ready for pod, _ in live):
            return True
        ready = Counter(name or workload.only_pod_set for pod, name in live if pod.status.ready)
        return all(
            ready[one.name] + self.succeeded.get(one.name, 0) >= workload.needed_count(one)
            for one in admission.pod_set_assignments
        )

    def _live(self) -> Iterator[Member]:
        return (one for one in self.members.values() if not one.pod.metadata.deletion_timestamp)
