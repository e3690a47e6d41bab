"""What a Workload, its job and the view come to: its facts, and its message for the core."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from moorage_api.v1.workloads_pb2 import Workload as WorkloadMessage
from moorage_shim.workloads import checks, facts
from moorage_shim.workloads.api.workload import Workload
from moorage_shim.workloads.costing import Costed, Costing
from moorage_shim.workloads.facts import ON_HOLD, Facts
from moorage_shim.workloads.kinds.pod_job import PodJob
from moorage_shim.workloads.view import Cause
from moorage_shim.workloads.workload_messages import workload_message


class _Reading(NamedTuple):
    workload: Workload
    queue: str
    facts: Facts
    message: WorkloadMessage


class Readings:
    """Most passes find the versions that the last one read. For a change in the view, `forget`."""

    def __init__(self, costing: Costing, serves: Callable[[str], bool]) -> None:
        self._costing, self._view, self._serves = costing, costing.view, serves
        self._last: dict[str, _Reading] = {}

    def of(self, workload: Workload, known: Facts) -> tuple[Facts, WorkloadMessage]:
        """`known` brings the time, the job and the pods. The message must not be changed."""
        last, job = self._last.get(key := workload.metadata.key), known.job
        # A job made of pods has no version of its own.
        if (
            last
            and last.workload is workload
            and last.facts.job is job
            and not isinstance(job, PodJob)
        ):
            return replace(last.facts, now=known.now, pods=known.pods), last.message
        queue = self._view.cluster_queue_name(workload)
        if last and last.queue == queue and _costed(last.workload) == _costed(workload):
            costs = last.facts.costs
        else:
            costs = self._costing.of(workload)
        known = self._facts(workload, known, costs)
        message = workload_message(workload, queue, costs, known)
        limit = facts.find_enforced_limit(workload, message.max_runtime, self._view)
        if limit is not None:
            known, message.max_runtime = replace(known, enforced_limit=limit), limit
        self._last[key] = _Reading(workload, queue, known, message)
        return known, message

    def forget(self, key: str) -> None:
        self._last.pop(key, None)

    def _facts(self, workload: Workload, known: Facts, costs: list[Costed]) -> Facts:
        view, job = self._view, known.job
        local_stop_policy, cluster_stop_policy = facts.stop_policies(workload, view)
        return replace(
            known,
            suspended=facts.is_marked(workload, job),
            local_stop_policy=local_stop_policy,
            cluster_stop_policy=cluster_stop_policy,
            obstacle=self._own_obstacle(workload)
            or facts.find_obstacle(workload, job, costs, view),
            check_rules=facts.check_rules(workload, view),
            clash=checks.clash(workload, view.flavors) if job else "",
            unsupported=facts.find_unsupported(workload, job),
            flavors=view.flavors,
            costs=costs,
        )

    def _own_obstacle(self, workload: Workload) -> Cause | None:
        if not self._serves(workload.metadata.namespace):
            return Cause(ON_HOLD, "Moorage does not serve its namespace")
        if workload.metadata.deletion_timestamp:
            return Cause(ON_HOLD, "It is being deleted")
        return None


def _costed(workload: Workload) -> object:
    """The parts that its costs follow from."""
    status = workload.status
    return workload.spec.pod_sets, status.reclaimable_pods, status.admission_checks
