"""Classes, slices and claims as the core's messages."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from msgspec import Raw

from moorage_api.errors import MoorageError
from moorage_api.v1 import constraints_pb2
from moorage_api.v1 import devices_pb2 as pb
from moorage_shim.devices import api
from moorage_shim.kube.meta import parse_time
from moorage_shim.kube.objects import PodSpec, Taint
from moorage_shim.translate.constraints import toleration_message


def class_message(source: api.DeviceClass) -> pb.DeviceObject:
    message = pb.DeviceClass(
        name=source.metadata.name,
        selectors=_expressions(source.spec.selectors),
        extended_resource=source.spec.extended_resource_name,
        created=parse_time(source.metadata.creation_timestamp),
    )
    return pb.DeviceObject(device_class=message)


def slice_message(source: api.ResourceSlice) -> pb.DeviceObject:
    spec = source.spec
    message = pb.DeviceSlice(
        name=source.metadata.name,
        driver=spec.driver,
        pool=spec.pool.name,
        generation=spec.pool.generation,
        slice_count=spec.pool.resource_slice_count,
        devices=map(_device, spec.devices()),
        counters=map(_counters, spec.shared_counters),
    )
    return pb.DeviceObject(slice=message)


def rule_message(source: api.TaintRule) -> pb.DeviceObject:
    """A rule with no selector taints nothing."""
    message = pb.DeviceTaintRule(name=source.metadata.name)
    if (selector := source.spec.device_selector) is not None:
        message.driver, message.pool = selector.driver, selector.pool
        message.device = selector.device
        message.taint.CopyFrom(_taint(source.spec.taint))
    return pb.DeviceObject(taint_rule=message)


def allocation_message(claim: api.ResourceClaim) -> pb.DeviceAllocation | None:
    if (allocation := claim.status.allocation) is None:
        return None
    results = (
        pb.DeviceResult(
            request=each.request,
            driver=each.driver,
            pool=each.pool,
            device=each.device,
            admin_access=each.admin_access,
            share=each.share_id is not None,
            consumed=each.consumed_capacity,
        )
        for each in allocation.devices.results
    )
    reach = allocation.node_selector.message() if allocation.node_selector else None
    return pb.DeviceAllocation(
        key=claim.key, results=results, node_selector=reach, reserved_for=claim.consumers
    )


def claim_message(name: str, spec: api.ClaimSpec) -> constraints_pb2.DeviceClaim:
    message = constraints_pb2.DeviceClaim.FromString(_requests(bytes(spec.devices)))
    message.name = name
    return message


def template_claims(
    spec: PodSpec,
    namespace: str,
    templates: Mapping[str, api.ClaimTemplate],
    claims: Mapping[str, api.ResourceClaim] | None = None,
) -> list[constraints_pb2.DeviceClaim]:
    """Of pods that do not exist yet. With no `claims`, naming one is an error, as in Kueue."""
    messages = []
    for entry in api.pod_claims(spec):
        if not (name := entry.resource_claim_name):
            name = entry.resource_claim_template_name
            if (template := templates.get(f"{namespace}/{name}")) is None:
                raise MoorageError(f'resourceclaimtemplate "{name}" not found')
            messages.append(claim_message(entry.name, template.spec.spec))
        elif claims is None:
            raise MoorageError(f"a queued job takes devices from templates, not from claim {name}")
        elif claim := claims.get(f"{namespace}/{name}"):
            messages.append(claim_message(entry.name, claim.spec))
            messages[-1].key = claim.key or name
            messages[-1].sharing = constraints_pb2.DeviceClaim.SHARING_UNSETTLED
            if claim.status.reserved_for:
                messages[-1].sharing = constraints_pb2.DeviceClaim.SHARING_GUEST
        else:
            raise MoorageError(f'resourceclaim "{name}" not found')
    return messages


@lru_cache(maxsize=1024)
def _requests(text: bytes) -> bytes:
    wanted, message = api.ClaimSpec(Raw(text)).wanted, constraints_pb2.DeviceClaim()
    for request in wanted.requests:
        options = [request.exactly] if request.exactly else request.first_available
        message.requests.add(name=request.name, options=map(_option, options))
    for each in wanted.constraints:
        attribute, distinct = each.match_attribute, bool(each.distinct_attribute)
        message.constraints.add(
            requests=each.requests,
            attribute=attribute or each.distinct_attribute,
            distinct=distinct,
        )
    return message.SerializeToString()


def _option(source: api.Option) -> constraints_pb2.DeviceOption:
    capacity = sorted(source.capacity.requests.items())
    return constraints_pb2.DeviceOption(
        name=source.name,
        device_class=source.device_class_name,
        selectors=_expressions(source.selectors),
        count=0 if source.allocation_mode == "All" else min(max(source.count, 1), 1 << 31),
        admin_access=source.admin_access,
        tolerations=map(toleration_message, source.tolerations),
        capacity=(constraints_pb2.CapacityRequest(name=k, quantity=str(v)) for k, v in capacity),
    )


def _device(source: api.Device) -> pb.Device:
    message = pb.Device(
        name=source.name,
        node=source.node_name,
        node_selector=source.node_selector.message() if source.node_selector else None,
        shareable=source.allow_multiple_allocations,
        consumes=map(_counters, source.consumes_counters),
        taints=map(_taint, source.taints),
        binds_to_node=source.binds_to_node,
        has_binding_conditions=bool(source.binding_conditions),
    )
    for name, each in source.attributes.items():
        values = {"text": each.string, "number": each.number, "flag": each.flag}
        for kind, value in (*values.items(), ("version", each.version)):
            if value is not None:
                setattr(message.attributes[name], kind, value)
    for name, amount in source.capacity.items():
        capacity, policy = message.capacity[name], amount.request_policy
        capacity.value, capacity.default = amount.value, policy.default
        capacity.valid_values.extend(policy.valid_values)
        limits = policy.valid_range
        capacity.min, capacity.max, capacity.step = limits.min, limits.max, limits.step
    return message


def _counters(source: api.Counters) -> pb.CounterSet:
    counters = {name: amount.value for name, amount in source.counters.items()}
    return pb.CounterSet(name=source.name or source.counter_set, counters=counters)


def _taint(source: Taint) -> constraints_pb2.Taint:
    return constraints_pb2.Taint(key=source.key, value=source.value, effect=source.effect)


def _expressions(selectors: Iterable[api.Selector]) -> list[str]:
    return [each.cel.expression for each in selectors]
