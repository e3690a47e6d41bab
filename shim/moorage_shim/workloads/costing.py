"""What one pod of a pod set will cost and need once the API server has made it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from moorage_api.errors import MoorageError
from moorage_api.quantity import format_resources, parse_resources
from moorage_api.v1 import constraints_pb2
from moorage_api.v1.workloads_pb2 import WorkloadPodSet
from moorage_shim.devices.messages import template_claims
from moorage_shim.devices.shares import with_shares
from moorage_shim.kube.objects import Container, Pod, PodSpec, PodTemplate, Resources
from moorage_shim.translate.constraints import PlacementSpec, pod_constraints
from moorage_shim.translate.cost import pod_cost
from moorage_shim.translate.resource_quotas import Traits
from moorage_shim.translate.yunikorn import USER_INFO, AnnotationError, user_and_groups
from moorage_shim.workloads import checks, topology_requests
from moorage_shim.workloads.api.policies import Limit, RuntimeClass
from moorage_shim.workloads.api.workload import PodSet, PodSetRequest, Workload
from moorage_shim.workloads.exclusive_topology import keep_apart
from moorage_shim.workloads.queue_messages import tolerations
from moorage_shim.workloads.run_limits import declared_limit
from moorage_shim.workloads.view import View


class _Placed(msgspec.Struct):
    spec: PlacementSpec = msgspec.field(default_factory=PlacementSpec)


class Costed(NamedTuple):
    message: WorkloadPodSet
    #: Why no such pod can run. Empty if one can.
    fault: str = ""
    max_runtime: float = 0
    #: Who submitted the template, as the webhook recorded it. Empty if it did not.
    user: str = ""

    def total(self) -> PodSetRequest:
        """What the pods that are still needed ask of the quota."""
        pods = self.message
        count = max(pods.count - pods.reclaimable, 0)
        amounts = {name: count * amount for name, amount in pods.requests.items()}
        return PodSetRequest(pods.name, dict(format_resources(amounts)))


@dataclass(frozen=True, slots=True)
class Costing:
    view: View
    excluded_prefixes: tuple[str, ...] = ()
    per_term_default: bool = False

    def of(self, workload: Workload) -> list[Costed]:
        return [self._pod_set(workload, one) for one in workload.spec.pod_sets]

    def charges(self, workload: Workload, pod: Pod) -> bool:
        """Whether the Workload's queue would be charged for all that needs quota in the pod."""
        cost, _ = with_shares(pod_cost(pod.spec), {})
        uncovered = cost.keys() - self.view.covered_resources(workload)
        return workload.is_charged and all(n.startswith(self.excluded_prefixes) for n in uncovered)

    def _pod_set(self, workload: Workload, pod_set: PodSet) -> Costed:
        message = counts_of(workload, pod_set)
        try:
            text = _without_nulls(bytes(pod_set.template))
            template = msgspec.json.decode(text, type=PodTemplate)
            faults = self._fill(message, text, template, workload)
        except (ValueError, MoorageError, RecursionError) as error:
            return Costed(counts_of(workload, pod_set), f"pod set {pod_set.name}: {error}")
        try:
            asked = topology_requests.asked_in(pod_set, template.metadata.annotations)
            if asked is not None:
                message.topology.CopyFrom(asked)
        except AnnotationError as error:
            faults.append(str(error))
        keep_apart(
            message.topology, workload.metadata.namespace, message.labels, message.constraints
        )
        return Costed(
            message,
            f"pod set {pod_set.name}: {faults[0]}" if faults else "",
            declared_limit(template.metadata),
            user_and_groups(template.metadata)[0]
            if USER_INFO in template.metadata.annotations
            else "",
        )

    def _fill(
        self, message: WorkloadPodSet, text: bytes, template: PodTemplate, workload: Workload
    ) -> list[str]:
        """Returns the reasons for which the API server would refuse the pod."""
        namespace = workload.metadata.namespace
        spec, meta, limits = template.spec, template.metadata, self.view.limits(namespace)
        runtime = self.view.runtime_classes.get(spec.runtime_class_name) or RuntimeClass()
        for container in (*spec.init_containers, *spec.containers):
            _apply_defaults(container, limits)
        faults = list(_violations(spec, limits))
        spec.overhead = spec.overhead or runtime.overhead.pod_fixed
        # A quota that the queue does set holds, whatever the prefixes say.
        covered = self.view.covered_resources(workload)
        cost, by_class = pod_cost(spec), self.view.priority_classes.get(spec.priority_class_name)
        message.quota_scopes.update(Traits.of(spec, cost).scopes())
        message.pod_priority = by_class.value if by_class else 0
        cost, shares = with_shares(cost, meta.annotations, spec)
        message.constraints.MergeFromString(shares)
        try:
            claims = template_claims(spec, namespace, self.view.claim_templates)
            message.constraints.device_claims.extend(claims)
        except MoorageError as error:
            faults.append(str(error))
        for name, amount in cost.items():
            excluded = name.startswith(self.excluded_prefixes) and name not in covered
            (message.excluded_requests if excluded else message.requests)[name] = amount
        update = checks.update_of(workload.status, message.name)
        message.labels.update(meta.labels | update.labels)
        message.constraints.MergeFromString(
            pod_constraints(
                msgspec.json.decode(text, type=_Placed).spec,
                namespace=namespace,
                labels=meta.labels,
                annotations=meta.annotations,
                per_term_default=self.per_term_default,
                template=True,
            )
        )
        selector = *runtime.scheduling.node_selector.items(), *update.node_selector.items()
        for key, value in sorted(selector):
            message.constraints.node_selector.append(constraints_pb2.Label(key=key, value=value))
        tolerated = *runtime.scheduling.tolerations, *update.tolerations
        message.constraints.tolerations.extend(tolerations(tolerated))
        return faults


def counts_of(workload: Workload, pod_set: PodSet) -> WorkloadPodSet:
    """All that can be said of a pod set without reading its template."""
    return WorkloadPodSet(
        name=pod_set.name,
        count=pod_set.count,
        min_count=pod_set.min_count,
        reclaimable=min(workload.status.reclaimable.get(pod_set.name, 0), pod_set.count),
    )


def _without_nulls(text: bytes) -> bytes:
    """The CRD keeps a template as it was written, and Kubernetes reads a null as absent."""

    def pruned(value: object) -> object:
        if isinstance(value, dict):
            return {key: pruned(item) for key, item in value.items() if item is not None}
        return list(map(pruned, value)) if isinstance(value, list) else value

    return msgspec.json.encode(pruned(msgspec.json.decode(text))) if b"null" in text else text


def _apply_defaults(container: Container, limits: list[Limit]) -> None:
    """In the API server's order: its own limits stand in for requests before any default does."""
    given = container.resources = container.resources or Resources()
    given.requests = (given.limits or {}) | (given.requests or {})
    for limit in limits:
        if limit.type == "Container":
            given.limits = limit.default | (given.limits or {})
            given.requests = limit.default_request | (given.requests or {})


def _violations(spec: PodSpec, limits: list[Limit]) -> Iterator[str]:
    for container in (*spec.init_containers, *spec.containers):
        given = container.resources or Resources()
        most = parse_resources(given.limits)
        least = most | parse_resources(given.requests)
        subject = f"container {container.name}"
        for name in most:
            if least[name] > most[name]:
                yield f"{subject} requests more {name} than its limit"
        yield from _out_of_range(subject, least, least | most, limits, "Container")
    cost = pod_cost(spec)
    yield from _out_of_range("the pod", cost, cost, limits, "Pod")


def _out_of_range(
    subject: str, least: dict[str, int], most: dict[str, int], limits: list[Limit], scope: str
) -> Iterator[str]:
    for limit in (one for one in limits if one.type == scope):
        for name, bound in parse_resources(limit.min).items():
            if least.get(name, 0) < bound:
                yield f"{subject} asks for less {name} than the namespace's LimitRange allows"
        for name, bound in parse_resources(limit.max).items():
            if most.get(name, 0) > bound:
                yield f"{subject} asks for more {name} than the namespace's LimitRange allows"
