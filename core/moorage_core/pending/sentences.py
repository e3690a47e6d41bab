"""Why something waits, in words."""

from moorage_api.quantity import format_quantity
from moorage_api.times import format_moment
from moorage_core.cluster.node_columns import slots
from moorage_core.cluster.nodes import Nodes
from moorage_core.filters import Reason
from moorage_core.filters.bits import from_indexes, union
from moorage_core.model import Ask, Blocker, WaitReason, split_key
from moorage_core.model.resource import add, covers
from moorage_core.placement.kinds import kinds_of
from moorage_core.placement.request import Request
from moorage_core.placement.room import Room, lacks_only, too_few_slots

RESERVED_NODES = Reason(
    "node(s) are reserved for another job",
    "Declare a run-time limit short enough to end before the reserved room is due.",
)
AVOID_MAINTENANCE = (
    "Declare a run-time limit that ends before the maintenance, or wait for its end."
)
OWN_NODES = Reason("node(s) have room, which is reserved for it")


def sentence(nodes: Nodes, ask: Ask | None, blocker: Blocker) -> str:
    """The text of a pod's event and of `moorage explain`."""
    reason = blocker.reason
    if reason is WaitReason.NO_NODE and not blocker.detail and ask is not None:
        return _count_nodes(len(nodes.by_name), nodes_by_reason(nodes, ask))
    if reason is WaitReason.NO_NODE and blocker.requested and not blocker.topology:
        return f"{blocker.detail}; {blocker.used} fit"
    owner = f"queue {blocker.queue}"
    if reason is WaitReason.USER_LIMIT:
        owner = f"{blocker.detail} in queue {blocker.queue}"
    elif reason not in (WaitReason.QUOTA, WaitReason.APPLICATION_LIMIT) or not blocker.queue:
        return blocker.detail
    if not blocker.resource:
        return f"{owner} runs its limit of {blocker.limit} applications"
    resource = split_key(blocker.resource)[1]
    over = blocker.used + blocker.requested - blocker.limit
    needs, used, limit, short = (
        format_quantity(resource, amount)
        for amount in (blocker.requested, blocker.used, blocker.limit, over)
    )
    return f"{owner} is {short} {resource} short: it uses {used} of {limit}, and this needs {needs}"


def nodes_by_reason(nodes: Nodes, ask: Ask, among: int = -1) -> dict[Reason, int]:
    """How many nodes each filter refuses the pod."""
    shape, name = ask.shape, ask.shape.spec.required_node
    if name and name not in nodes.by_name:
        return {Reason(f"node(s) are not {name}"): len(nodes.by_name)}
    short, own = {RESERVED_NODES: 0, OWN_NODES: 0}, (ask, ask.app)
    for node, reservations in nodes.reserved.items():
        if covers(node.free, shape.requests) and not covers(node.room, shape.requests):
            room, others = dict(node.free), [r for r in reservations if r.owner not in own]
            add(room, nodes.withheld_on(node, others).items(), -1)
            short[OWN_NODES if covers(room, shape.requests) else RESERVED_NODES] |= 1 << node.index
    short[OWN_NODES] &= nodes.allowed(ask) if short[OWN_NODES] else 0
    reserved = short[RESERVED_NODES] | short[OWN_NODES]
    closed = nodes.windows.closed_to(ask) & nodes.static(shape)
    for resource, amount in shape.requests:
        if closed:  # the end of its maintenance makes no node larger
            small = nodes.allocatable.column(resource) < amount
            closed &= ~from_indexes(small.nonzero()[0], nodes.free.size)
        lacking = from_indexes((nodes.room(resource) < amount).nonzero()[0], nodes.free.size)
        text = "Too many pods" if resource == "pods" else f"Insufficient {resource}"
        short[Reason(text)] = lacking & ~reserved
    if closed:
        short = {reason: refused & ~closed for reason, refused in short.items()}
        short[Reason(f"node(s) are {_for_maintenance(nodes, closed)}", AVOID_MAINTENANCE)] = closed
    counts = nodes.filters.refusals(shape.rules, ask.labels, short, among)
    among &= ~closed
    # The rest would take it, but a filter would then refuse a pod that has reserved its place.
    filtered = any(r.is_dynamic for rs in nodes.reserved.values() for r in rs if r.owner not in own)
    if filtered and (passing := len(nodes.fitting(shape.requests, nodes.allowed(ask) & among))):
        counts[RESERVED_NODES] = counts.get(RESERVED_NODES, 0) + passing
    return counts


def no_room(request: Request, room: Room) -> Blocker:
    """For a lone pod, the words are made only when they are wanted."""
    nodes, samples = room.nodes, [each.sample for each in request.pod_sets]
    if room.closed and not isinstance(request.owner, Ask) and (blocker := _closed(request, room)):
        return blocker
    if request.has_topology and (blocker := _no_domain(request, room)):
        return blocker
    if request.assignment is not None:
        reserved = _is_reserved(request, room)
        lack = "the room that it needs is reserved for another job"
        detail = f"it has quota, but {lack if reserved else _workload_lacks(request, room)}"
        return Blocker(WaitReason.NO_NODE, None, detail=detail, reserved=reserved)
    if cause := next(filter(None, (ask.shape.rules.unsupported for ask in samples)), ""):
        return Blocker(WaitReason.UNSUPPORTED, None, detail=cause)
    if isinstance(request.owner, Ask):
        cause = nodes.filters.obstacle(request.owner.shape.rules)
        return Blocker(WaitReason.NO_NODE, None, detail=cause)
    lacking = too_few_slots(nodes, room.column, request.pod_sets)
    sample, found, needed = lacking or (samples[0], request.fitted, request.count)
    which = f" of pod set {sample.pod_set}" if lacking and sample.pod_set else ""
    detail = f"the gang must start whole, and there is no room for all {needed} pods{which}"
    detail += "" if lacking else _under_rules(request)
    if cause := nodes.filters.devices.obstacle(sample.shape.rules):
        detail += f" ({cause})"
    return Blocker(WaitReason.NO_NODE, None, requested=needed, used=found, detail=detail)


def _closed(request: Request, room: Room) -> Blocker | None:
    """If maintenance is what keeps it from starting now, or from ever starting before."""
    nodes, pod_sets = room.nodes, request.pod_sets
    columns = (nodes.free.column, nodes.allocatable.column)
    if not any(lacks_only(room.closed, nodes, each, pod_sets) for each in columns):
        return None
    closed = room.closed & union(nodes.static(each.sample.shape) for each in pod_sets)
    detail = f"the room that it needs is {_for_maintenance(nodes, closed)}"
    return Blocker(WaitReason.NO_NODE, None, detail=detail, maintenance=True)


def _for_maintenance(nodes: Nodes, closed: int) -> str:
    window = nodes.windows.first_on(closed)
    times = f"from {format_moment(window.start)} to {format_moment(window.end)}"
    later = " or later" if closed & ~nodes.windows.ahead[window] else ""
    return f"reserved for maintenance {times}{later}"


def _is_reserved(request: Request, room: Room) -> bool:
    nodes, pod_sets = room.nodes, request.pod_sets
    lacks = bool(nodes.reserved and too_few_slots(nodes, room.column, pod_sets))
    return lacks and not too_few_slots(nodes, nodes.free.column, pod_sets)


def _under_rules(request: Request) -> str:
    """Counting finds enough room, so these are what is in the way."""
    named: dict[str, None] = {}
    for rules in (each.sample.shape.rules for each in request.pod_sets):
        named |= {f"pod affinity by {term.key}": None for term in rules.affinity}
        named |= {f"pod anti-affinity by {term.key}": None for term in rules.anti_affinity}
        named |= {f"spread over {each.key}": None for each in rules.spread}
        others = {
            "host ports": rules.ports,
            "volumes": rules.claims,
            "devices": rules.device_claims,
        }
        named |= {name: None for name, used in others.items() if used}
    return f", given their {' and '.join(named)}" if named else ""


def _no_domain(request: Request, room: Room) -> Blocker | None:
    """How many pods the best domain holds, and what is in the way there."""
    nodes, kinds = room.nodes, kinds_of(room.nodes, (p for p in request.pod_sets if p.topology))
    best = {kind: kind.best_domain(room.column, kind.allowed(room)) for kind in kinds}
    kind = min(kinds, key=lambda kind: best[kind][0] - kind.count)
    assert kind.topology is not None
    layout, (holds, domain), sample = kind.topology.layout, best[kind], kind.sample
    if sample.shape.rules.unsupported:
        return None
    if layout.fault:
        return Blocker(WaitReason.UNSUPPORTED, None, detail=layout.fault, topology=True)
    domains, level = nodes.domains(layout.levels), layout.required
    pods = "the pod" if kind.count == 1 else f"all {kind.count} pods"
    pods += f" of pod set {sample.pod_set}" if sample.pod_set else ""
    for each in layout.slices:
        pods += f", {each.size} to one {layout.levels[each.depth - 1]}"
    name, home = layout.levels[level - 1] if level else "", kind.topology.anchor
    detail = f"no {name} has room for {pods}" if level else f"there is no room for {pods}"
    detail = f"its {name} has no room for {pods}" if level and home else detail
    if not domains.ready:
        detail += f": no ready node has the labels {', '.join(layout.levels)}"
    elif holds >= kind.count:
        detail += _under_rules(request) or " together with its other pods"
    else:
        inside, which = domains.nodes_in(level, domain), domains.name(level, domain)
        reasons = nodes_by_reason(nodes, sample, inside & domains.ready)
        reasons[Reason("node(s) are not ready")] = (inside & ~domains.ready).bit_count()
        counts = ", ".join(f"{n} {reason.text}" for reason, n in sorted(reasons.items()) if n)
        which = which if home or not level else f"the best, {which},"
        detail += f"; {which or 'the cluster'} holds {holds}"
        detail += f" (of its {inside.bit_count()} node(s): {counts})" if counts else ""
    needs, fit = kind.count, min(holds, kind.count - 1)
    return Blocker(WaitReason.NO_NODE, None, "", "", needs, fit, detail=detail, topology=True)


def _workload_lacks(request: Request, room: Room) -> str:
    """It is stored, so it holds no figure that changes with the load."""
    nodes = room.nodes
    lacking = too_few_slots(nodes, room.column, request.pod_sets)
    if lacking is None:
        return "the nodes have no room for all of its pods together" + _under_rules(request)
    sample, _, count = lacking
    shape = sample.shape
    if cause := shape.rules.unsupported or nodes.filters.devices.obstacle(shape.rules):
        return f"pod set {sample.pod_set} cannot be placed: {cause}"
    if allowed := nodes.static(shape):
        among = nodes.flags(allowed)
        short = [r[0] for r in shape.requests if slots(room.column, (r,), among).sum() < count]
        names = short or [name for name, _ in shape.requests if name != "pods"]
        limit = f"those that suit it have too little free {' and '.join(names)}"
    else:
        reasons = nodes.filters.refusals(shape.rules, sample.labels, {})
        limit = "; ".join(sorted(each.text for each in reasons)) or "there are no nodes"
    pods = "the pod" if count == 1 else f"all {count} pods"
    return f"the nodes have no room for {pods} of pod set {sample.pod_set} ({limit})"


def _count_nodes(total: int, reasons: dict[Reason, int]) -> str:
    if not total:
        return "there are no nodes"
    counts = ", ".join(f"{count} {reason.text}" for reason, count in sorted(reasons.items()))
    return f"0/{total} nodes are available: {counts}."
