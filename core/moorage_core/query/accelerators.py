"""GPUs and other accelerators: by model, and one by one on a node."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from math import ceil

import numpy as np

from moorage_api.v1 import accelerators_pb2 as pb
from moorage_core.cluster.packing.losses import devices_on
from moorage_core.engine import Engine, Scheduler
from moorage_core.filters.devices.objects import Device
from moorage_core.model import Ask, Node
from moorage_core.model.devices import DeviceChoice
from moorage_core.query.errors import NotFound
from moorage_core.query.history import pod_name
from moorage_core.query.lookup import schedulers
from moorage_core.query.nodes import node_state
from moorage_core.query.slices import Sliced, batches

MAX_DEVICES = 256  # listed for one resource of a node
_MODEL_ATTRIBUTES = ("productName", "type")  # as NVIDIA's driver and HAMi name them


def list_accelerators(
    engine: Engine, request: pb.ListAcceleratorsRequest, now: float
) -> Sliced[pb.ListAcceleratorsResponse]:
    answer, chosen = pb.ListAcceleratorsResponse(), schedulers(engine, request.partition)
    if not request.node:
        for s in chosen:
            answer.models.extend((yield from by_model(s, now)))
        return answer
    for s in chosen:
        if node := s.partition.nodes_by_name.get(request.node):
            answer.devices.extend(of_node(s, node))
            answer.models.extend((yield from by_model(s, now, [node])))
            return answer
    raise NotFound(f"there is no node {request.node[:253]!r}")


def by_model(
    s: Scheduler, now: float, nodes: Iterable[Node] | None = None
) -> Sliced[list[pb.AcceleratorModel]]:
    models: dict[tuple[str, str], pb.AcceleratorModel] = {}
    for batch in batches(s.partition.nodes.values() if nodes is None else nodes):
        for resource in {name for node in batch for name in node.accelerators}:
            having = [n for n in batch if resource in n.accelerators and not n.removed]
            indexes = np.array([node.index for node in having], dtype=np.intp)
            lost = s.cluster.nodes.packing.stranded(resource, indexes).tolist()
            for node, stranded in zip(having, lost, strict=True):
                devices = devices_on(s.cluster.filters, node, resource)
                name = _model(node, resource, devices)
                if (resource, name) not in models:
                    known = pb.AcceleratorModel(partition=s.name, resource=resource, model=name)
                    models[resource, name] = known
                unusable = max(stranded, _unavailable(s, devices))
                _count(models[resource, name], node, unusable, now)
        yield
    for each in models.values():
        each.used, each.stranded = round(each.used, 3), round(each.stranded, 3)
        each.idle = abs(round(each.total - each.used - each.stranded, 3))
    return [models[key] for key in sorted(models)]


def models_on(s: Scheduler, node: Node) -> set[str]:
    filters = s.cluster.filters
    return {_model(node, each, devices_on(filters, node, each)) for each in node.accelerators}


def of_node(s: Scheduler, node: Node) -> list[pb.Accelerator]:
    found: list[pb.Accelerator] = []
    for resource in sorted(node.accelerators):
        devices = devices_on(s.cluster.filters, node, resource)
        listed = _named(s, node, resource, devices) if devices else _numbered(node, resource)
        found += islice(listed, MAX_DEVICES)
    return found


def _unavailable(s: Scheduler, devices: Sequence[Device]) -> int:
    """Unused, but tainted or part of a GPU that is used in another way."""
    ledger = s.cluster.filters.devices.ledger
    unused = (each for each in devices if each.id not in ledger.use)
    return sum(bool(each.taints) or not ledger.has_counters_for(each) for each in unused)


def _count(model: pb.AcceleratorModel, node: Node, stranded: float, now: float) -> None:
    takes_pods = node_state(node, now) in ("open", "reserved")
    total = node.capacity[model.resource]
    free = max(node.free.get(model.resource, 0), 0)
    model.nodes += 1
    model.idle_nodes += takes_pods and free == total
    model.total += total
    model.used += total - free
    model.stranded += min(stranded, free) if takes_pods else free


def _model(node: Node, resource: str, devices: Sequence[Device]) -> str:
    """GPU feature discovery labels a node `nvidia.com/gpu.product`."""
    for device in devices[:1]:
        for name in _MODEL_ATTRIBUTES:
            if isinstance(text := device.attributes.get(f"{device.id[0]}/{name}"), str):
                return text
    return node.labels.get(f"{resource}.product") or node.instance_type


def _named(
    s: Scheduler, node: Node, resource: str, devices: Sequence[Device]
) -> Iterator[pb.Accelerator]:
    ledger = s.cluster.filters.devices.ledger
    results = [
        (ask, result)
        for ask in node.asks.values()
        for choice in _choices(s, ask)
        for result in choice.allocation.results
    ]
    for device in devices:
        used, model = round(1 - ledger.free_part(device), 3), _model(node, resource, [device])
        answer = pb.Accelerator(resource=resource, name=device.id[2], model=model, used=used)
        for ask, result in results:
            if result.device == device.id and not result.admin_access:
                part = 1000 if result.consumed is None else device.profile.charge(result.consumed)
                answer.shares.append(_share(ask, part / 1000))
        yield answer


def _choices(s: Scheduler, ask: Ask) -> Iterator[DeviceChoice]:
    for claim in ask.shape.rules.device_claims:
        key = claim.key_in(ask.key)
        if allocation := s.cluster.filters.devices.ledger.allocation(key):
            yield DeviceChoice(claim.name, key, allocation)


def _numbered(node: Node, resource: str) -> Iterator[pb.Accelerator]:
    counts = ((ask, dict(ask.shape.requests).get(resource, 0)) for ask in node.asks.values())
    users = (ask for ask, count in counts for _ in range(ceil(count)))
    for number in range(ceil(node.capacity[resource])):
        answer = pb.Accelerator(resource=resource, name=str(number))
        answer.model = _model(node, resource, ())
        if ask := next(users, None):
            answer.used = 1
            answer.shares.append(_share(ask, 1))
        yield answer


def _share(ask: Ask, share: float) -> pb.AcceleratorShare:
    pod, application = "" if ask.hold else pod_name(ask), ask.app.id if ask.app else ""
    return pb.AcceleratorShare(pod=pod, application=application, share=share)
