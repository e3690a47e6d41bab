"""The core's choice of devices, as a claim's `status.allocation`."""

import time
from collections.abc import Iterator, Mapping, Sequence
from uuid import uuid4

from moorage_api.v1 import devices_pb2 as pb
from moorage_shim.devices import api
from moorage_shim.kube.meta import format_time
from moorage_shim.translate.constraints_fields import NodeSelector, NodeTerm, Requirement

Chosen = Sequence[tuple[pb.DeviceResult, api.Device]]


def allocation_of(
    chosen: Chosen, wanted: api.Wanted, classes: Mapping[str, api.DeviceClass], node: str
) -> dict[str, object]:
    options = wanted.options()
    results = [_result(result, device, options[result.request]) for result, device in chosen]
    used = {result.request: options[result.request] for result, _ in chosen}
    waits = any(each.binding_conditions for each in results)
    return {
        "devices": {"results": results, "config": list(_config(used, wanted, classes))},
        "nodeSelector": reach_of([device for _, device in chosen], node),
        "allocationTimestamp": format_time(time.time()) if waits else None,
    }


def reach_of(devices: Sequence[api.Device], node: str) -> NodeSelector | None:
    """A slice's selector has exactly one term."""
    if any(each.node_name or each.binds_to_node for each in devices):
        return NodeSelector((NodeTerm((), (Requirement("metadata.name", "In", (node,)),)),))
    terms = [t for d in devices if d.node_selector for t in d.node_selector.node_selector_terms]
    labels = _distinct([each for term in terms for each in term.match_expressions])
    fields = _distinct([each for term in terms for each in term.match_fields])
    return NodeSelector((NodeTerm(labels, fields),)) if terms else None


def _distinct(requirements: list[Requirement]) -> tuple[Requirement, ...]:
    return tuple({(r.key, r.operator, r.values): r for r in requirements}.values())


def _result(chosen: pb.DeviceResult, device: api.Device, option: api.Option) -> api.Result:
    return api.Result(
        driver=chosen.driver,
        pool=chosen.pool,
        device=chosen.device,
        share_id=str(uuid4()) if chosen.share else None,
        request=chosen.request,
        admin_access=chosen.admin_access,
        tolerations=option.tolerations,
        consumed_capacity=dict(chosen.consumed) if chosen.share else None,
        binding_conditions=device.binding_conditions,
        binding_failure_conditions=device.binding_failure_conditions,
    )


def _config(
    used: Mapping[str, api.Option], wanted: api.Wanted, classes: Mapping[str, api.DeviceClass]
) -> Iterator[dict[str, object]]:
    """The classes' and then the claim's, without what is only for options that were not taken."""
    for name in dict.fromkeys(option.device_class_name for option in used.values()):
        requests = [request for request, option in used.items() if option.device_class_name == name]
        for each in classes[name].spec.config:
            yield {"source": "FromClass", "requests": requests, "opaque": each.opaque}
    served = {name for request in used for name in (request, request.partition("/")[0])}
    for each in wanted.config:
        if not each.requests or served.intersection(each.requests):
            yield {"source": "FromClaim", "requests": each.requests, "opaque": each.opaque}
