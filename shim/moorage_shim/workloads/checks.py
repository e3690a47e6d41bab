"""A Workload's admission checks: which apply, what their states mean, what they add to its pods."""

from collections.abc import Iterable, Mapping

import msgspec

from moorage_shim.kube.meta import format_time
from moorage_shim.workloads.api.conditions import Type
from moorage_shim.workloads.api.queues import CheckRule, Flavor
from moorage_shim.workloads.api.workload import (
    Admission,
    CheckState,
    Json,
    PodSetUpdate,
    State,
    Workload,
    WorkloadStatus,
)

States = tuple[CheckState, ...]


def listed(states: States, rules: Iterable[CheckRule], admission: Admission, now: float) -> States:
    """Those that apply to the assigned flavors. One that is listed already keeps its state."""
    flavors = {flavor for one in admission.pod_set_assignments for flavor in one.flavors.values()}
    names = {one.name for one in rules if not one.on_flavors or flavors & set(one.on_flavors)}
    kept = tuple(one for one in states if one.name in names)
    return kept + tuple(_pending(name, 0, now) for name in sorted(names - {s.name for s in kept}))


def reset(states: States, now: float) -> States:
    """An answer holds for one reservation only."""
    return tuple(
        one
        if one.state == State.PENDING and not one.pod_set_updates
        else _pending(one.name, one.retry_count + (one.state == State.RETRY), now)
        for one in states
    )


def without_retries(states: States) -> States:
    return tuple(msgspec.structs.replace(one, retry_count=0) for one in states)


def saying(state: State, status: WorkloadStatus) -> list[CheckState]:
    return [one for one in status.admission_checks if one.state == state]


def quoted(states: Iterable[CheckState]) -> str:
    return "; ".join(
        f"Admission check {one.name} says {one.state}" + (f": {one.message}" if one.message else "")
        for one in states
    )


def are_awaited(status: WorkloadStatus) -> bool:
    """Whether it holds quota, and may not start before its checks are ready."""
    return bool(status.reservation and status.admission_checks) and not status.true(Type.ADMITTED)


def update_of(status: WorkloadStatus, pod_set: str) -> PodSetUpdate:
    """What all the checks together add to a pod set."""
    total = PodSetUpdate(pod_set)
    for one in _updates(status, pod_set):
        total.labels |= one.labels
        total.annotations |= one.annotations
        total.node_selector |= one.node_selector
        total.tolerations += one.tolerations
    return total


def clash(workload: Workload, flavors: Mapping[str, Flavor]) -> str:
    """Which addition contradicts the template, a flavor or another addition. Empty if none does."""
    status = workload.status
    assigned = status.reservation.pod_set_assignments if status.reservation else ()
    for pod_set in workload.spec.pod_sets:
        if not (updates := _updates(status, pod_set.name)):
            continue
        template = msgspec.json.decode(pod_set.template, type=Json)
        meta, spec = template.get("metadata") or {}, template.get("spec") or {}
        selector = dict(spec.get("nodeSelector") or {})
        for name in (
            f for one in assigned if one.name == pod_set.name for f in one.flavors.values()
        ):
            selector |= flavors.get(name, Flavor()).spec.node_labels
        for what, values, additions in (
            ("label", dict(meta.get("labels") or {}), [one.labels for one in updates]),
            ("annotation", dict(meta.get("annotations") or {}), [u.annotations for u in updates]),
            ("node selector", selector, [one.node_selector for one in updates]),
        ):
            for key, value in (item for added in additions for item in added.items()):
                if values.setdefault(key, value) != value:
                    return (
                        f"An admission check sets the {what} {key} of pod set {pod_set.name} "
                        f"to {value}, but it is {values[key]}"
                    )
    return ""


def _updates(status: WorkloadStatus, pod_set: str) -> list[PodSetUpdate]:
    updates = (update for one in status.admission_checks for update in one.pod_set_updates)
    return [update for update in updates if update.name == pod_set]


def _pending(name: str, retry_count: int, now: float) -> CheckState:
    return CheckState(name, State.PENDING, "", format_time(now), retry_count=retry_count)
