"""A Workload as the core is told of it, and an admission as it is stored."""

from collections.abc import Iterator
from contextlib import suppress

from moorage_api.quantity import (
    CPU,
    QuantityError,
    format_resources,
    is_bytes,
    parse_nanos,
    parse_resources,
    share,
)
from moorage_api.v1 import workloads_pb2 as pb
from moorage_shim.kube.meta import Meta, OwnerReference, parse_time
from moorage_shim.kube.objects import Quantities
from moorage_shim.owners import MAX_NAME
from moorage_shim.translate.yunikorn import user_and_groups
from moorage_shim.workloads import checks, topology_assignments
from moorage_shim.workloads.api.conditions import Reason, Type
from moorage_shim.workloads.api.workload import Admission, PodSetAssignment, Workload
from moorage_shim.workloads.costing import Costed, counts_of
from moorage_shim.workloads.facts import Facts
from moorage_shim.workloads.kinds.pod import SinglePod
from moorage_shim.workloads.lifecycle import why_not_queued
from moorage_shim.workloads.run_limits import run_limit
from moorage_shim.workloads.view import local_queue_key

_FINISHED_AS = {"Succeeded": pb.OUTCOME_COMPLETED, "OwnerNotFound": pb.OUTCOME_DELETED}
_EVICTED_AS = {
    Reason.PREEMPTED: pb.OUTCOME_PREEMPTED,
    Reason.EXECUTION_LIMIT: pb.OUTCOME_TIMED_OUT,
    f"{Reason.DEACTIVATED}DueTo{Reason.RUNTIME_CAP}": pb.OUTCOME_TIMED_OUT,
}


def workload_message(
    workload: Workload, cluster_queue: str, costs: list[Costed], facts: Facts
) -> pb.Workload:
    message = _stored_state(workload, cluster_queue)
    limits = [cost.max_runtime for cost in costs]
    message.pod_sets.extend(cost.message for cost in costs)
    submitter = next((cost.user for cost in costs if cost.user), "")
    message.user = submitter or user_and_groups((facts.job or workload).metadata)[0]
    if isinstance(facts.job, SinglePod):
        _describe_pod(message, workload, facts.job)
    message.queue_time = _queue_time(workload, facts)
    of_templates = max(limits, default=0) if all(limits) else 0
    message.max_runtime = run_limit(workload, facts.job, of_templates)
    if not workload.status.reservation and (blocked := why_not_queued(workload.status, facts)):
        message.blocked = blocked.message
    return message


def bare_message(workload: Workload, cluster_queue: str, fault: str) -> pb.Workload:
    """Whatever is wrong with its templates or its job, the core must know what it holds."""
    message = _stored_state(workload, cluster_queue)
    message.pod_sets.extend(counts_of(workload, one) for one in workload.spec.pod_sets)
    message.blocked = fault
    return message


def _stored_state(workload: Workload, cluster_queue: str) -> pb.Workload:
    meta, status = workload.metadata, workload.status
    eviction = status.true(Type.EVICTED) if status.reservation else None
    checked = status.true(Type.ADMITTED) if status.admission_checks else None
    finish, admitted = status.true(Type.FINISHED), status.get(Type.ADMITTED)
    owner = meta.controller or next(iter(meta.owner_references), OwnerReference())
    past_seconds = _past_seconds(workload)
    return pb.Workload(
        namespace=meta.namespace,
        name=meta.name,
        owner_kind=owner.kind,
        owner_name=owner.name,
        cluster_queue=cluster_queue,
        local_queue=local_queue_key(workload),
        priority=workload.spec.priority,
        active=workload.is_active,
        admission=_admission_message(workload),
        awaits_checks=checks.are_awaited(status),
        checked_time=checked.since if checked else 0,
        evicted=eviction is not None,
        evicted_time=eviction.since if eviction else 0,
        finished=finish is not None,
        finished_time=finish.since if finish else 0,
        past_seconds=past_seconds,
        past_until=admitted.since if admitted and past_seconds else 0,
        pods_ready=bool(status.true(Type.PODS_READY)),
        outcome=outcome_of(workload),
    )


def _past_seconds(workload: Workload) -> int:
    """The status counts anew once the maximum execution time has been used up."""
    status, eviction = workload.status, workload.status.true(Type.EVICTED)
    if eviction and eviction.reason == Reason.EXECUTION_LIMIT and not status.reservation:
        return workload.spec.maximum_execution_time_seconds or 0
    return status.seconds_run


def _describe_pod(message: pb.Workload, workload: Workload, pod: SinglePod) -> None:
    """The kubelet reports a pod that it had to stop as failed, and so its Workload does too."""
    if pod.members:
        message.part_of_kind, message.part_of_name = _controller_of(pod.metadata)
    if message.outcome in (pb.OUTCOME_UNSPECIFIED, pb.OUTCOME_FAILED):
        deleted = pb.OUTCOME_DELETED if pod.metadata.deletion_timestamp else message.outcome
        message.outcome = _last_stop(workload) or deleted


def outcome_of(workload: Workload) -> pb.Outcome.ValueType:
    if finished := workload.status.true(Type.FINISHED):
        return _FINISHED_AS.get(finished.reason, pb.OUTCOME_FAILED)
    return _last_stop(workload)


def _last_stop(workload: Workload) -> pb.Outcome.ValueType:
    status = workload.status
    if status.true(Type.SUSPENDED):
        return pb.OUTCOME_SUSPENDED
    eviction = status.true(Type.EVICTED)
    return _EVICTED_AS.get(eviction.reason if eviction else "", pb.OUTCOME_UNSPECIFIED)


def _controller_of(pod: Meta) -> tuple[str, str]:
    """A Deployment names each ReplicaSet after itself and the hash that it labels the pods with."""
    owner, revision = pod.controller or OwnerReference(), pod.labels.get("pod-template-hash")
    if owner.kind == "ReplicaSet" and owner.name.endswith(f"-{revision}"):
        return "Deployment", owner.name.rpartition("-")[0][:MAX_NAME]
    return owner.kind[:MAX_NAME], owner.name[:MAX_NAME]


def stored_admission(admission: pb.Admission) -> Admission:
    return Admission(
        admission.cluster_queue,
        tuple(
            PodSetAssignment(
                one.name,
                one.count,
                dict(one.flavors),
                dict(format_resources({**one.usage, **one.exact_usage})),
                topology_assignments.stored(one.topology),
            )
            for one in admission.pod_sets
        ),
    )


def _shares(usage: Quantities, pods: int) -> Iterator[tuple[str, float]]:
    """The resources of which each pod has less than one, or some other fraction."""
    for name, text in usage.items():
        if name == CPU or is_bytes(name):
            continue
        if (each := parse_nanos(str(text)) // 10**6 // max(pods, 1)) % 1000:
            yield name, share(each) * pods


def _queue_time(workload: Workload, facts: Facts) -> float:
    eviction = workload.status.true(Type.EVICTED)
    loses_place = facts.readiness and not facts.readiness.keeps_place
    if eviction and eviction.reason == Reason.PODS_READY_TIMEOUT and loses_place:
        return eviction.since
    # A job that came while Moorage was down is older than its Workload.
    return parse_time((facts.job or workload).metadata.creation_timestamp)


def _admission_message(workload: Workload) -> pb.Admission | None:
    reservation, reserved = workload.status.reservation, workload.status.get(Type.QUOTA_RESERVED)
    if not (reservation and reserved):
        return None
    message = pb.Admission(cluster_queue=reservation.cluster_queue, time=reserved.since)
    for one in reservation.pod_set_assignments:
        count = workload.admitted_count(one)
        pod_set = message.pod_sets.add(
            name=one.name,
            count=count,
            flavors=one.flavors,
            topology=topology_assignments.message(one.topology_assignment),
        )
        with suppress(QuantityError):  # Only a hand-written status can hold such an amount.
            pod_set.usage.update(parse_resources(one.resource_usage))
            pod_set.exact_usage.update(_shares(one.resource_usage, count))
    return message
