"""What is on one node, and what is reserved there."""

from math import inf

from msgspec import Struct

from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Application, Node, Resource
from moorage_core.model.resource import add
from moorage_core.query.history import pod_name
from moorage_core.query.names import JobName, job_name
from moorage_core.query.node_map import domains_of, map_levels


class Tenant(Struct):
    """One job's part of the node."""

    job: JobName | None  # None for the pods of other schedulers
    pods: list[str] = []
    holds: int = 0
    resources: Resource = {}
    ends: float = 0.0  # infinite, and so null, if a pod declares no limit


class Reserved(Struct):
    job: JobName
    resources: Resource
    start: float
    nominated: bool


class NodeDetail(Struct):
    domains: list[str]
    taints: list[str]
    tenants: list[Tenant]
    reservations: list[Reserved]


def node_detail(s: Scheduler, node: Node) -> NodeDetail:
    tenants: dict[Application | None, Tenant] = {}
    for ask in node.asks.values():
        if ask.app not in tenants:
            tenants[ask.app] = Tenant(job_name(ask.app) if ask.app else None)
        tenant = tenants[ask.app]
        add(tenant.resources, ask.shape.requests)
        tenant.ends = max(tenant.ends, ask.end if ask.binding else inf)
        if ask.hold:
            tenant.holds += 1
        else:
            tenant.pods.append(pod_name(ask))
    reservations = sorted(s.cluster.nodes.reserved.get(node, ()), key=lambda each: each.start)
    return NodeDetail(
        list(filter(None, domains_of(node, map_levels(s)))),
        [f"{each.key}{each.value and '='}{each.value}:{each.effect}" for each in node.taints],
        sorted(tenants.values(), key=lambda each: (each.job is None, each.ends)),
        [Reserved(job_name(r.app), r.amounts[node], r.start, r.nominated) for r in reservations],
    )
