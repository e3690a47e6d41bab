"""What one check of one Workload asks of the autoscaler, and what the answer means. No I/O."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from moorage_shim.kube.meta import Meta, format_time
from moorage_shim.workloads import templates
from moorage_shim.workloads.api import names
from moorage_shim.workloads.api.checks import ProvisioningConfigSpec, ProvisioningRequest
from moorage_shim.workloads.api.conditions import MAX_MESSAGE, Type
from moorage_shim.workloads.api.workload import CheckState, Json, PodSetUpdate, State, Workload
from moorage_shim.workloads.kinds.base import Part
from moorage_shim.workloads.view import View

#: On a request: which of its Workload's reservations it was made for.
RESERVATION_ANNOTATION = "moorage.io/reservation"
_CONSUME = "autoscaling.x-k8s.io/consume-provisioning-request"
_CLASS = "autoscaling.x-k8s.io/provisioning-class-name"
_MAX_NAME = 253
_SCHEDULING_FIELDS = (
    *("nodeSelector", "tolerations", "affinity", "topologySpreadConstraints", "resources"),
    *("resourceClaims", "runtimeClassName", "priority", "priorityClassName", "overhead"),
)


class Group(NamedTuple):
    """Pod sets that share one PodTemplate."""

    pod_sets: list[Part]
    template: Json


@dataclass(frozen=True, slots=True)
class Order:
    workload: Workload
    check: CheckState
    config: ProvisioningConfigSpec
    view: View

    @property
    def attempt(self) -> int:
        return self.check.retry_count + 1

    @property
    def name(self) -> str:
        return _shortened(f"{self.workload.metadata.name}-{self.check.name}", f"-{self.attempt}")

    def groups(self) -> list[Group]:
        """Of the pod sets that ask for a managed resource. Raises KeyError for a missing flavor."""
        workload, groups = self.workload, dict[bytes, Group]()
        assert workload.status.reservation
        assigned = {one.name: one for one in workload.status.reservation.pod_set_assignments}
        for pod_set in workload.spec.pod_sets:
            assignment = assigned[pod_set.name]
            written = msgspec.json.decode(pod_set.template, type=Json)
            part = Part(pod_set.name, workload.admitted_count(assignment), written, "")
            template = templates.injected(part, workload, assignment, self.view.flavors)
            requested = _fill_requests(template["spec"])
            managed = self.config.managed_resources
            if part.pods and (not managed or not requested.isdisjoint(managed)):
                key = msgspec.json.encode(self._likeness(part, template["spec"]), order="sorted")
                groups.setdefault(key, Group([], template)).pod_sets.append(part)
        return list(groups.values())

    def pod_template(self, group: Group) -> Json:
        metadata = self._metadata(self._template_name(group))
        return {"kind": "PodTemplate", "metadata": metadata, "template": group.template}

    def request(self, groups: list[Group]) -> Json:
        pod_sets = [
            {
                "podTemplateRef": {"name": self._template_name(group)},
                "count": sum(part.pods for part in group.pod_sets),
            }
            for group in groups
        ]
        return {
            "apiVersion": names.PROVISIONING_REQUESTS.api_version,
            "kind": "ProvisioningRequest",
            "metadata": self._metadata(self.name)
            | {"annotations": {RESERVATION_ANNOTATION: self._reservation}},
            "spec": {
                "provisioningClassName": self.config.provisioning_class_name,
                "parameters": self._parameters,
                "podSets": pod_sets,
            },
        }

    def is_served_by(self, request: ProvisioningRequest) -> bool:
        """Not by one of an earlier reservation, nor by an open one of an earlier config."""
        meta, spec = request.metadata, request.spec
        owner, made_for = meta.controller, meta.annotations.get(RESERVATION_ANNOTATION)
        if not (owner and owner.uid == self.workload.metadata.uid and meta.name == self.name):
            return False
        if made_for not in (None, self._reservation):  # Kueue's have no such annotation.
            return False
        wanted = self.config.provisioning_class_name, self._parameters
        is_open = self.check.state == State.PENDING and not request.status.true("Provisioned")
        return not is_open or (spec.provisioning_class_name, spec.parameters) == wanted

    def outcome(self, request: ProvisioningRequest, now: float) -> CheckState:
        status, admitted = request.status, self.workload.status.true(Type.ADMITTED)
        if revoked := status.true("CapacityRevoked"):
            return self.saying(State.REJECTED, revoked.message or revoked.type, now)
        if failed := status.true("Failed") or (not admitted and status.true("BookingExpired")):
            retries, message = self.config.retry_strategy, failed.message or failed.type
            if self.attempt > retries.backoff_limit_count:
                return self.saying(State.REJECTED, message, now)
            retry = self.saying(State.RETRY, message, now)
            return replace(retry, requeue_after_seconds=retries.delay(self.attempt))
        if self.check.state == State.READY:
            return self.check
        if provisioned := status.true("Provisioned"):
            ready = self.saying(State.READY, provisioned.message, now)
            return replace(ready, pod_set_updates=self._updates(request))
        progress = status.get("Provisioned")
        return self.saying(State.PENDING, progress.message if progress else "", now)

    def saying(self, state: State, message: str, now: float) -> CheckState:
        check = self.check
        since = check.last_transition_time if check.state == state else format_time(now)
        return replace(
            check, state=state, message=message[:MAX_MESSAGE], last_transition_time=since
        )

    def _updates(self, request: ProvisioningRequest) -> tuple[PodSetUpdate, ...]:
        details = request.status.provisioning_class_details
        selector = {
            one.key: details[one.value_from_provisioning_class_detail]
            for one in self.config.pod_set_updates.node_selector
            if one.value_from_provisioning_class_detail in details
        }
        annotations = {_CONSUME: self.name, _CLASS: request.spec.provisioning_class_name}
        return tuple(
            PodSetUpdate(part.name, annotations=annotations, node_selector=selector)
            for group in self.groups()
            for part in group.pod_sets
        )

    @property
    def _parameters(self) -> dict[str, str]:
        return self.config.parameters | {
            key.removeprefix(names.PROVISIONING_PARAMETER_PREFIX): value
            for key, value in self.workload.metadata.annotations.items()
            if key.startswith(names.PROVISIONING_PARAMETER_PREFIX)
        }

    @property
    def _reservation(self) -> str:
        status = self.workload.status
        reserved = status.get(Type.QUOTA_RESERVED)
        identity = reserved and reserved.last_transition_time, status.admission
        return hashlib.sha256(msgspec.json.encode(identity, order="sorted")).hexdigest()[:16]

    def _likeness(self, part: Part, spec: Json) -> object:
        match self.config.pod_set_merge_policy:
            case "IdenticalPodTemplates":
                return part.template.get("metadata"), spec
            case "IdenticalWorkloadSchedulingRequirements":
                requests = [one["resources"]["requests"] for one in _containers(spec)]
                return requests, [spec.get(name) for name in _SCHEDULING_FIELDS]
        return part.name

    def _template_name(self, group: Group) -> str:
        return _shortened(f"ppt-{self.name}-{group.pod_sets[0].name}")

    def _metadata(self, name: str) -> Json:
        meta = self.workload.metadata
        return {
            "name": name,
            "namespace": meta.namespace,
            "labels": {names.MANAGED: "true"},
            "ownerReferences": owned_by(names.API_VERSION, "Workload", meta),
        }


def owned_by(api_version: str, kind: str, owner: Meta) -> list[Json]:
    reference = {"apiVersion": api_version, "kind": kind, "name": owner.name, "uid": owner.uid}
    return [reference | {"controller": True}]


def _containers(spec: Json) -> list[Json]:
    return [*(spec.get("initContainers") or ()), *(spec.get("containers") or ())]


def _fill_requests(spec: Json) -> set[str]:
    """Limits stand in for requests in a pod, but not in a PodTemplate. Returns their names."""
    requested = set((spec.get("resources") or {}).get("requests") or ())
    for container in _containers(spec):
        given = container["resources"] = container.get("resources") or {}
        given["requests"] = (given.get("limits") or {}) | (given.get("requests") or {})
        requested |= given["requests"].keys()
    return requested


def _shortened(name: str, suffix: str = "") -> str:
    if len(name) + len(suffix) <= _MAX_NAME:
        return name + suffix
    suffix = f"-{hashlib.sha256(name.encode()).hexdigest()[:5]}{suffix}"
    return name[: _MAX_NAME - len(suffix)].rstrip(".") + suffix
