"""Shadow mode: decisions go to the log, beside what the live scheduler did."""

from collections import Counter

import structlog

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_api.v1.workloads_pb2 import WorkloadDecision
from moorage_shim import metrics
from moorage_shim.binder.group_checks import Assumption
from moorage_shim.cluster import Cluster
from moorage_shim.kube.objects import Pod
from moorage_shim.translate.submission import Submission

log = structlog.get_logger()


class Shadow:
    """A pod keeps its imagined node until the live scheduler binds it, and then moves there."""

    def __init__(self, cluster: Cluster) -> None:
        self._nodes: dict[str, str] = {}
        self._causes: dict[str, str] = {}
        self.totals: Counter[str] = Counter()
        cluster.pod_listeners.append(self._on_pod)

    def assumed_node(self, uid: str) -> str:
        return self._nodes.get(uid, "")

    def bind_waits_for(self, uid: str) -> str:
        return ""

    def bind(self, pod: Pod, binding: pb.Binding, assumed: Assumption | None = None) -> None:
        self._nodes[pod.metadata.uid] = binding.node
        self._report("would bind", pod=pod.metadata.key, node=binding.node)

    def remember(self, pod: Pod, submitted: Submission) -> None:
        pass

    def wait(self, pod: Pod, reason: str, message: str) -> None:
        if self._causes.get(pod.metadata.uid) != message:
            self._causes[pod.metadata.uid] = message
            self._report("would hold", pod=pod.metadata.key, reason=reason, cause=message)

    def nominate(self, pod: Pod, node: str) -> None:
        if node:
            self._report("would nominate", pod=pod.metadata.key, node=node)

    def evict(self, pod: Pod, application: str, message: str, capped: bool) -> None:
        self._report("would evict", pod=pod.metadata.key, application=application, cause=message)

    def deallocate(self, pod: Pod, lacks_node: bool) -> None:
        pass

    def warn(self, pod: Pod, reason: str, message: str) -> None:
        pass

    def is_evicting(self, uid: str) -> bool:
        return False

    def fail(self, pod: Pod, reason: str, message: str) -> None:
        self._report("would fail", pod=pod.metadata.key, reason=reason, cause=message)

    def workload(self, decision: WorkloadDecision) -> None:
        name = decision.application
        if decision.HasField("admitted"):
            queue = decision.admitted.admission.cluster_queue
            self._report("would admit", workload=name, cluster_queue=queue)
        elif decision.HasField("waiting"):
            self._report("would hold", workload=name, cause=decision.waiting.message)
        elif decision.HasField("preempted"):
            self._report("would evict", workload=name, cause=decision.preempted.message)

    def scheduling_started(self) -> None:
        log.info("shadowing: nothing will be written")

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old is None or (new and not new.spec.node_name):
            return
        chosen = self._nodes.pop(old.metadata.uid, None)
        cause = self._causes.pop(old.metadata.uid, None)
        if new is None:
            return
        facts = {"pod": new.metadata.key, "node": new.spec.node_name}
        if chosen == new.spec.node_name:
            self._report("bound to the same node", **facts)
        elif chosen:
            self._report("bound to another node", chosen=chosen, **facts)
        elif cause is not None:
            self._report("bound though held here", cause=cause, **facts)

    def _report(self, what: str, **facts: str) -> None:
        self.totals[what] += 1
        metrics.SHADOW_REPORTS.labels(what).inc()
        log.info(what, shadow=True, **facts)
