"""What would happen to a job if it were submitted now.

The job's pods take real room and quota, so that every rule sees the ones before them. All is given
back before the engine runs again, which is why this view, alone, is not cut into slices.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from math import inf

from moorage_api.v1 import query_pb2 as pb
from moorage_api.v1.workloads_pb2 import Workload
from moorage_core.engine import Engine, lending
from moorage_core.engine.commands import DEFAULT_PARTITION
from moorage_core.engine.preemption import Plan
from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import (
    Application,
    Ask,
    Binding,
    Blocker,
    Labels,
    Node,
    ShapeSpec,
    WaitReason,
    amounts_of,
)
from moorage_core.model.errors import Refusal
from moorage_core.pending import reporter as waiting
from moorage_core.query.advice import add_admission_advice, add_advice, count
from moorage_core.query.errors import BadQuery
from moorage_core.query.history import pod_name
from moorage_core.query.lookup import schedulers
from moorage_core.query.waits import Wait
from moorage_core.query.workloads import as_blocker, name_of
from moorage_core.quota.queue_file.account import QueueAccount
from moorage_core.quota.queue_file.placement_rules import PlacementError, place

MAX_PODS = 2000

Placed = list[tuple[Ask, Node]]


def dry_run(engine: Engine, request: pb.DryRunRequest, now: float) -> pb.DryRunResponse:
    s = schedulers(engine, request.partition or DEFAULT_PARTITION)[0]
    pods = sum(each.count for each in request.pod_sets)
    if not 0 < pods <= MAX_PODS:
        raise BadQuery(f"a dry run takes 1 to {MAX_PODS} pods, and this job has {pods}")
    s.now = max(s.now, now)
    s.cycle.finish()
    answer = pb.DryRunResponse(name=request.application.id)
    try:
        if request.cluster_queue:
            _judge_workload(answer, s, request)
            return answer
        with s.trial(), ExitStack() as undo:
            app = _application(s, request, undo)
            answer.queue = app.queue.path
            _judge(answer, s, app, _members(s, app, request, undo), request.gang)
    except (PlacementError, Refusal) as refusal:
        answer.outcome, answer.summary = "refused", f"it would be refused: {refusal}"
    return answer


def _judge_workload(answer: pb.DryRunResponse, s: Scheduler, request: pb.DryRunRequest) -> None:
    spec = Workload(cluster_queue=request.cluster_queue, priority=request.priority, active=True)
    spec.max_runtime = request.application.max_runtime
    for pods in request.pod_sets:
        spec.namespace = pods.ask.namespace
        spec.pod_sets.add(
            name=pods.name,
            count=pods.count,
            requests={name: n for name, n in pods.shape.requests.items() if name != "pods"},
            constraints=pods.shape.constraints,
            labels=pods.ask.labels,
        )
    preview = s.admission.preview(spec)
    answer.queue = preview.queue.path if preview.queue else ""
    if preview.wait:
        _report(answer, "waits", "it would wait", [])
        answer.waiting.summary = preview.wait.message
        answer.waiting.reason = as_blocker(preview.wait).reason.name
        if queue := s.admission.queues.cluster_queues.get(request.cluster_queue):
            add_admission_advice(answer.waiting, s, queue, preview.wait)
    elif preview.victims:
        summary = f"it would preempt {count(len(preview.victims), 'Workload')}"
        _report(answer, "preempts", summary, preview.seats)
        for app in preview.victims:
            answer.victims.add(application=name_of(s, app), queue=app.queue.path)
    else:
        _report(answer, "starts", "it would be admitted now", preview.seats)


def _application(s: Scheduler, request: pb.DryRunRequest, undo: ExitStack) -> Application:
    given = request.application
    groups, tags = tuple(given.groups), dict(given.tags)
    rules, root = s.config.placement_rules, s.partition.root
    path = place(rules, root, queue=given.queue, user=given.user, groups=groups, tags=tags)
    is_new = path not in s.partition.queues
    queue = s.queues.leaf_at(path)
    if is_new:
        undo.callback(s.queues.prune, queue)
        s.queues.apply_tags(queue, tags)
    app = Application(given.id, queue, given.user, groups, tags, created=s.now)
    app.account = QueueAccount(s, app)
    undo.callback(app.account.close)
    return app


def _members(
    s: Scheduler, app: Application, request: pb.DryRunRequest, undo: ExitStack
) -> list[Ask]:
    members: list[Ask] = []
    for pods in request.pod_sets:
        constraints = pods.shape.constraints.SerializeToString(deterministic=True)
        spec = ShapeSpec(amounts_of(pods.shape.requests), constraints, pods.shape.required_node)
        shape = s.shapes.acquire(spec)
        undo.callback(s.shapes.release, shape)
        limit = pods.ask.max_runtime or request.application.max_runtime
        if not 0 <= limit < inf:
            raise BadQuery(f"{limit} is not a run-time limit")
        labels = Labels.of(pods.ask.namespace, pods.ask.labels)
        for _ in range(pods.count):
            # No real ask has a negative serial, or a key with a line break in it.
            serial = -1 - len(members)
            ask = Ask(f"\n{serial}", app, shape, serial, pods.ask.priority, s.now, labels)
            ask.pod_set, ask.may_preempt = pods.name, pods.ask.may_preempt
            ask.max_runtime = limit or app.queue.settings.default_max_runtime
            members.append(ask)
    return members


def _judge(
    answer: pb.DryRunResponse, s: Scheduler, app: Application, members: list[Ask], gang: bool
) -> None:
    with ExitStack() as undo:
        placed, wait = _place(s, app, members, undo)
        if wait is None or wait.blocker is None:
            _report(answer, "starts", "it would start now", placed)
            return
        add_advice(answer.waiting, s, app, wait)
        could = f"{len(placed)} of its {len(members)} pods"
        if gang:
            undo.close()
            placed = []
        if wait.blocker.reason in (WaitReason.NO_NODE, WaitReason.QUOTA):
            left = [ask for ask in members if ask.binding is None]
            plan = _preemption(s, app, left, gang)
            answer.waiting.preemption = plan.obstacle
            if plan.seats:
                _report_preemption(answer, app, plan, placed, len(left) - len(plan.seats))
                return
    if placed:
        _report(answer, "starts-in-part", f"{could} would start now; the rest would wait", placed)
    elif gang and len(members) > 1:
        _report(answer, "waits", f"it would wait: it must start whole, and {could} could", [])
    else:
        _report(answer, "waits", "it would wait", [])


def _preemption(s: Scheduler, app: Application, left: list[Ask], gang: bool) -> Plan:
    """Pods that are no gang preempt for as many of them as their queue has the right to."""
    plan = s.preemption.preview(app, left)
    low, high = 0, len(left)
    while not gang and len(plan.seats) < len(left) and high - low > 1:
        middle = (low + high) // 2
        fewer = s.preemption.preview(app, left[:middle])
        low, high = (middle, high) if fewer.seats else (low, middle)
        plan = fewer if fewer.seats or not plan.seats else plan
    return plan


def _report_preemption(
    answer: pb.DryRunResponse, app: Application, plan: Plan, placed: Placed, still_waiting: int
) -> None:
    victims = [ask for ask in plan.victims if not ask.hold]
    delay = app.queue.settings.preemption_delay
    summary = f"it would preempt {count(len(victims), 'pod')} after waiting {delay:g} s"
    if not victims:
        summary = "it would start in room that is being freed"
    if still_waiting:
        summary += f", and {count(still_waiting, 'pod')} of it would still wait"
    else:
        answer.ClearField("waiting")
    _report(answer, "preempts", summary, [*placed, *plan.seats.items()])
    _add_victims(answer, victims)


def _add_victims(answer: pb.DryRunResponse, victims: Iterable[Ask]) -> None:
    for ask in victims:
        if ask.app and ask.binding:
            answer.victims.add(
                pod=pod_name(ask),
                application=ask.app.id,
                queue=ask.app.queue.path,
                node=ask.binding.node.name,
            )


def _place(
    s: Scheduler, app: Application, members: list[Ask], undo: ExitStack
) -> tuple[Placed, Wait | None]:
    """Places all that can be placed, and gives the wait of the first that cannot."""
    placed: Placed = []
    wait = None
    refused = set()
    for ask in members:
        if ask.pod_set in refused:
            continue
        blocker = _blocker(s, app, ask)
        if blocker is None and (node := lending.choose(s, ask)):
            _take(s, app, ask, node, undo)
            placed.append((ask, node))
            continue
        refused.add(ask.pod_set)
        blocker = blocker or Blocker(WaitReason.NO_NODE, None)
        wait = wait or Wait(ask, blocker, waiting.sentence(s, ask, blocker))
    return placed, wait


def _blocker(s: Scheduler, app: Application, ask: Ask) -> Blocker | None:
    if cause := ask.shape.rules.unsupported:
        return Blocker(WaitReason.UNSUPPORTED, None, detail=cause)
    branch = s.order.branch_of(app.queue)
    if branch and branch.blocker and ask.priority <= max(branch.priorities, default=0):
        return branch.blocker  # The head of a strict queue is in the way.
    return app.account.refuses(ask)


def _take(s: Scheduler, app: Application, ask: Ask, node: Node, undo: ExitStack) -> None:
    ask.binding = Binding(node, s.now, node.instance_type)
    undo.callback(setattr, ask, "binding", None)
    s.room.take(ask, node)
    undo.callback(s.room.give_back, ask, node)
    app.account.charge(ask)
    undo.callback(app.account.refund, ask)


def _report(answer: pb.DryRunResponse, outcome: str, summary: str, placed: Placed) -> None:
    answer.outcome, answer.summary = outcome, summary
    for (pod_set, node), pods in Counter((ask.pod_set, n.name) for ask, n in placed).items():
        answer.placements.add(pod_set=pod_set, node=node, pods=pods)
