"""What would happen to a job if it were submitted now: its turn is taken, and rolled back.

A transaction cannot span a step of the engine, so this view, alone, is not cut into slices.
"""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from math import inf

from moorage_api.v1 import query_pb2 as pb
from moorage_api.v1 import workloads_pb2
from moorage_core.actions.allocate import Fit
from moorage_core.actions.preempt import Preemption
from moorage_core.cluster.reservation import Placement
from moorage_core.cluster.transaction import Transaction
from moorage_core.engine import Engine
from moorage_core.engine.commands import DEFAULT_PARTITION
from moorage_core.engine.scheduler import Scheduler
from moorage_core.engine.validation import validate
from moorage_core.jobs.gang import Gang, check_gang
from moorage_core.jobs.job import Job
from moorage_core.jobs.workload import Workload
from moorage_core.model import (
    Application,
    Ask,
    Blocker,
    GangSpec,
    Labels,
    PodSet,
    ShapeSpec,
    amounts_of,
)
from moorage_core.model.application import limit_of
from moorage_core.model.blocker import BEHIND
from moorage_core.model.errors import Refusal
from moorage_core.pending.lanes import STRICT_FIFO
from moorage_core.pending.sentences import sentence
from moorage_core.pending.wait import Wait
from moorage_core.query import waits
from moorage_core.query.advice import add_advice, count
from moorage_core.query.errors import BadQuery
from moorage_core.query.history import pod_name
from moorage_core.query.lookup import schedulers
from moorage_core.query.names import name_of
from moorage_core.quota.kueue.account import WorkloadAccount, account_of
from moorage_core.quota.policy import Victim

MAX_PODS = 2000


@dataclass(slots=True)
class _Result:
    placements: list[Placement] = field(default_factory=list)
    preempts: bool = False
    moves: bool = False
    victims: list[pb.Victim] = field(default_factory=list)
    fitted: int = 0  # how many of a gang's pods could start


def dry_run(engine: Engine, request: pb.DryRunRequest, now: float) -> pb.DryRunResponse:
    s = schedulers(engine, request.partition or DEFAULT_PARTITION)[0]
    pods = sum(each.count for each in request.pod_sets)
    if not 0 < pods <= MAX_PODS:
        raise BadQuery(f"a dry run takes 1 to {MAX_PODS} pods, and this job has {pods}")
    s.clock.now = max(s.clock.now, now)
    answer, result = pb.DryRunResponse(name=request.application.id), _Result()
    try:
        with ExitStack() as undo:
            work = _workload(s, request, undo) if request.cluster_queue else _pods(s, request, undo)
            _take_turns(answer, s, work, result)
    except Refusal as refusal:
        answer.outcome, answer.summary = "refused", f"it would be refused: {refusal}"
        return answer
    answer.outcome, answer.summary = _summary(s, answer, request, result, pods)
    answer.victims.extend(result.victims)
    for (name, node), number in Counter((a.pod_set, n.name) for a, n in result.placements).items():
        answer.placements.add(pod_set=name, node=node, pods=number)
    return answer


def _take_turns(
    answer: pb.DryRunResponse, s: Scheduler, work: list[Ask] | list[Job], result: _Result
) -> None:
    s.cluster.running.by_kind()
    refused: set[str] = set()
    with Transaction(s.cluster) as tx:
        for each in work:
            assert each.app is not None
            answer.queue = each.app.queue.path
            if isinstance(each, Ask) and each.pod_set in refused:
                continue
            behind = _strict_head(s, each.app, each.priority)
            outcome = Wait(behind) if behind else s.attempt.decide(tx, each, None)
            if isinstance(outcome, Fit | Preemption):
                result.placements += outcome.placements
            if isinstance(outcome, Preemption):
                _suppose(tx, outcome, result)
            elif isinstance(outcome, Wait):
                if not refused:
                    _explain(answer.waiting, s, each, outcome, result)
                refused.add(each.pod_set if isinstance(each, Ask) else "")


def _strict_head(s: Scheduler, app: Application, priority: int) -> Blocker | None:
    leaf = s.pending.order.branch_of(app.queue)
    if leaf is None:
        return None
    if line := leaf.members.get(STRICT_FIFO):
        return BEHIND if any(lane.priority >= priority for lane in line.lanes()) else None
    return leaf.blocker if priority <= max(leaf.priorities, default=0) else None


def _suppose(tx: Transaction, preemption: Preemption, result: _Result) -> None:
    """Its victims have gone and it has started, as the job's next pod will see it."""
    result.preempts = True
    result.moves = bool(preemption.moves) and (result.moves or not result.victims)
    for victim in preemption.victims:
        result.victims += _named(tx, victim)
        for ask in [ask for ask in victim.asks if ask not in tx.removed]:
            tx.remove(ask)
        if victim.whole and victim.app.queue.external:
            account_of(victim.app).suppose_released(tx)
    for ask in [ask for ask in preemption.leaving if ask not in tx.removed]:
        tx.remove(ask)
    moved = (placement for each in preemption.moves for placement in each.placements)
    for ask, node in (*preemption.placements, *moved):
        tx.place(ask, node)


def _named(tx: Transaction, victim: Victim) -> list[pb.Victim]:
    app, queue = victim.app, victim.app.queue.path
    if victim.whole and app.queue.external:
        return [pb.Victim(application=name_of(app), queue=queue)]
    pods = (ask for ask in victim.asks if not ask.hold and ask not in tx.removed)
    where = ((pod_name(ask), ask.binding.node.name) for ask in pods if ask.binding)
    return [pb.Victim(pod=pod, application=name_of(app), queue=queue, node=n) for pod, n in where]


def _explain(
    answer: pb.Explanation, s: Scheduler, work: Ask | Job, wait: Wait, result: _Result
) -> None:
    ask = work if isinstance(work, Ask) else next(work.waiting(), None)
    text = sentence(s.cluster.nodes, ask, wait.blocker)
    workload = work if isinstance(work, Workload) else None
    result.fitted = int(wait.blocker.used) if wait.cramped else 0
    add_advice(answer, s, waits.Wait(ask, wait.blocker, text, wait.preemption, workload))


def _summary(
    s: Scheduler, answer: pb.DryRunResponse, request: pb.DryRunRequest, result: _Result, pods: int
) -> tuple[str, str]:
    started, whole = len(result.placements), not answer.HasField("waiting")
    if result.preempts:
        summary = "it would start in room that is being freed"
        verb = "move" if result.moves else "preempt"
        if result.victims and request.cluster_queue:
            summary = f"it would {verb} {count(len(result.victims), 'Workload')}"
        elif result.victims:
            queue = s.partition.queues.get(answer.queue)
            delay = f" after waiting {queue.settings.preemption_delay:g} s" if queue else ""
            noun = "pod" if all(each.pod for each in result.victims) else "job or pod"
            summary = f"it would {verb} {count(len(result.victims), noun)}{delay}"
        rest = "" if whole else f", and {count(pods - started, 'pod')} of it would still wait"
        return "preempts", summary + rest
    if whole:
        return "starts", f"it would {'be admitted' if request.cluster_queue else 'start'} now"
    if started:
        part = f"{started} of its {pods} pods"
        return "starts-in-part", f"{part} would start now; the rest would wait"
    if request.gang and pods > 1 and not request.cluster_queue:
        could = f", and {result.fitted} of its {pods} pods could" if result.fitted else ""
        return "waits", f"it would wait: it must start whole{could}"
    return "waits", "it would wait"


def _workload(s: Scheduler, request: pb.DryRunRequest, undo: ExitStack) -> list[Job]:
    limit = request.application.max_runtime
    spec = workloads_pb2.Workload(priority=request.priority, max_runtime=limit)
    for pods in request.pod_sets:
        spec.namespace = pods.ask.namespace
        spec.pod_sets.add(
            name=pods.name,
            count=pods.count,
            requests={name: n for name, n in pods.shape.requests.items() if name != "pods"},
            constraints=pods.shape.constraints,
            labels=pods.ask.labels,
            topology=pods.topology if pods.HasField("topology") else None,
        )
    validate(workloads_pb2.WorkloadCommand(application="dry-run", put_workload=spec))
    queues, now = s.policies.kueue.queues, s.clock.now
    node = queues.named(request.cluster_queue)
    undo.callback(queues.prune, node)
    app = Application("dry-run", node.queue, created=now, serial=next(s.cluster.serials))
    app.account = account = WorkloadAccount(app.id, node, queues.settings)
    app.max_runtime = node.queue.settings.limit(spec.max_runtime)
    workload = Workload(s.cluster, app, {}, queues, account)
    workload.spec, workload.priority = spec, spec.priority
    workload.count_devices()
    account.priority, account.queue_time = spec.priority, now
    return [workload]


def _pods(s: Scheduler, request: pb.DryRunRequest, undo: ExitStack) -> list[Ask] | list[Job]:
    app, members = _application(s, request, undo), list[Ask]()
    for pods in request.pod_sets:
        constraints = pods.shape.constraints.SerializeToString(deterministic=True)
        given = ShapeSpec(amounts_of(pods.shape.requests), constraints, pods.shape.required_node)
        shape, labels = s.cluster.shapes.get(given), Labels.of(pods.ask.namespace, pods.ask.labels)
        limit = pods.ask.max_runtime or request.application.max_runtime
        if not 0 <= limit < inf:
            raise BadQuery(f"{limit} is not a run-time limit")
        for _ in range(pods.count):
            # No real ask has a key with a line break in it.
            serial = next(s.cluster.serials)
            ask = Ask(f"\n{serial}", app, shape, serial, pods.ask.priority, app.created, labels)
            ask.pod_set, ask.may_preempt = pods.name, pods.ask.may_preempt
            ask.max_runtime = limit_of(app, shape, limit)
            members.append(ask)
    if not request.gang:
        return sorted(members, key=lambda ask: -ask.priority)
    spec = GangSpec(min_members=len(members))
    if any(pods.HasField("topology") for pods in request.pod_sets):
        samples = {ask.pod_set: ask for ask in members}
        asked = ((p, samples[p.name]) for p in request.pod_sets if p.count)
        sets = (PodSet(p.name, p.count, a.shape.spec, a.labels, p.topology) for p, a in asked)
        spec = GangSpec(tuple(sets))
    check_gang(s.cluster, spec)
    gang = Gang(s.cluster, app, {}, spec, lambda _: None)
    for ask in members:
        gang.wait(ask)
    return list[Job]([gang])


def _application(s: Scheduler, request: pb.DryRunRequest, undo: ExitStack) -> Application:
    given, queue_file = request.application, s.policies.queue_file
    groups, tags = tuple(given.groups), dict(given.tags)
    path = queue_file.path_for(given.queue, given.user, groups, tags)
    is_new = path not in s.partition.queues
    queue = queue_file.tree.leaf_at(path)
    if is_new:
        queue_file.tree.apply_tags(queue, tags)
    app = Application(given.id, queue, given.user, groups, tags, created=s.clock.now)
    app.counts_as = given.counts_as
    app.account = queue_file.open_account(app)
    undo.callback(queue_file.close_account, app)
    return app
