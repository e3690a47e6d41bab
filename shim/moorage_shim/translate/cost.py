"""What a pod takes from a node, by Kubernetes' rules."""

from collections.abc import Iterable

from moorage_api.quantity import MAX_AMOUNT, QuantityError, parse_resources
from moorage_shim.kube.objects import Container, ContainerStatus, PodSpec, PodStatus, Resources

Amounts = dict[str, int]


def pod_cost(spec: PodSpec, status: PodStatus | None = None) -> Amounts:
    """The pod's requests, without zeros and without its one of the node's `pods`.

    It works on templates too: a limit stands in for a missing request, as it will once the API
    server has made the pod. With `status`, a container being resized holds the larger amount.
    Raises `QuantityError` for an amount that is malformed, negative or too large.
    """
    total: Amounts = {}
    for container in spec.containers:
        _add(total, _held(container, status, status.container_statuses if status else ()))
    sidecars: Amounts = {}
    peak: Amounts = {}
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            held = _held(container, status, status.init_container_statuses if status else ())
            _add(total, held)
            _add(sidecars, held)
        else:
            # An init container runs beside the sidecars that were started before it.
            _raise_to(peak, _add(container_requests(container), sidecars))
    _raise_to(total, peak)
    if spec.resources:
        _apply_pod_level(total, spec.resources)
    if spec.overhead:
        _add(total, parse_resources(spec.overhead))
    return {name: amount for name, amount in total.items() if amount}


def container_requests(container: Container) -> Amounts:
    resources = container.resources
    if resources is None:
        return {}
    if resources.limits:
        return parse_resources(resources.limits | (resources.requests or {}))
    return parse_resources(resources.requests)


def _held(
    container: Container, status: PodStatus | None, statuses: Iterable[ContainerStatus]
) -> Amounts:
    wanted = container_requests(container)
    for actual in statuses:
        if actual.name == container.name and actual.resources is not None:
            pending = status.condition("PodResizePending") if status else None
            if pending and pending.reason == "Infeasible":
                wanted = {}  # the kubelet has refused the new size for good
            _raise_to(wanted, parse_resources(actual.resources.requests))
            _raise_to(wanted, parse_resources(actual.allocated_resources))
    return wanted


def _apply_pod_level(total: Amounts, resources: Resources) -> None:
    # A pod-level limit becomes the request only where no container asks for the resource,
    # except for huge pages, which cannot be overcommitted.
    for name, amount in parse_resources(resources.limits).items():
        if name.startswith("hugepages-") or (name in ("cpu", "memory") and name not in total):
            total[name] = amount
    for name, amount in parse_resources(resources.requests).items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            total[name] = amount


def _add(total: Amounts, more: Amounts) -> Amounts:
    for name, amount in more.items():
        total[name] = summed = total.get(name, 0) + amount
        if summed > MAX_AMOUNT:
            raise QuantityError(f"{name}: the pod's total overflows a 64-bit integer")
    return total


def _raise_to(total: Amounts, floor: Amounts) -> None:
    for name, amount in floor.items():
        total[name] = max(amount, total.get(name, 0))
