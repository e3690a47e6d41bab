"""Recomputes every total from the bindings, and compares it with the one that was kept.

Each node, application and queue is checked by itself, so commands may fall between the checks.
"""

from collections.abc import Iterator

from moorage_core.cluster import gate
from moorage_core.engine.scheduler import Scheduler
from moorage_core.jobs.job import Job
from moorage_core.jobs.workload import Workload
from moorage_core.model import Application, Ask, AskState, Node, Queue, Resource
from moorage_core.model.resource import add
from moorage_core.quota.kueue.account import account_of
from moorage_core.quota.queue_file.account import QueueAccount


def check_invariants(s: Scheduler) -> Iterator[None]:
    partition = s.partition
    for ask in list(partition.asks.values()):
        if partition.asks.get(ask.key) is ask:
            _check_ask(s, ask)
        yield
    for node in list(partition.nodes.values()):
        if not node.removed:
            _check_node(s, node)
        yield
    for app in list(partition.applications.values()):
        if not app.removed:
            _check_application(s, app)
        yield
    for queue in reversed(list(partition.root.walk())):
        if partition.queues.get(queue.path) is queue:
            _check_queue(queue)
        yield
    capacity: Resource = {}
    for node in partition.nodes.values():
        add(capacity, node.capacity.items())
    _same(partition.capacity, capacity, "the capacity", s.name)
    yield
    faults = s.policies.queue_file.limits.check()
    require(not faults, "users' totals are wrong", *faults)
    _check_timeline(s)


def require(holds: object, problem: str, *subjects: object) -> None:
    """Not `assert`: the health check must work under `python -O` too."""
    if not holds:
        raise AssertionError(f"{problem}: {', '.join(map(repr, subjects))}")


def _same(kept: Resource, recomputed: Resource, what: str, subject: object) -> None:
    kept = {name: amount for name, amount in kept.items() if amount}
    recomputed = {name: amount for name, amount in recomputed.items() if amount}
    require(kept == recomputed, f"{what} is wrong", subject, kept, recomputed)


def _check_ask(s: Scheduler, ask: Ask) -> None:
    state, placed = ask.state, ask.state in (AskState.PLACED, AskState.BOUND)
    require(state is not AskState.GONE, "an ask that has gone is still known", ask)
    require(placed == (ask.binding is not None), "an ask's state and binding disagree", ask)
    require((state is AskState.STRANDED) == (ask in s.pods.stranded), "bad stranding", ask)
    require((state is AskState.PLACED) == (ask is s.allocate.placed), "a half-done placement", ask)
    require(ask.lane is None or state is AskState.WAITING, "a placed ask is in line", ask)
    require(ask.leaving == (ask in s.cluster.leaving), "a leaving pod is not expected to", ask)
    require(ask.shape in s.cluster.shapes.live, "an unknown shape", ask)
    if ask.binding is not None:
        node = ask.binding.node
        require(s.partition.nodes.get(node.uid) is node, "an ask is on a removed node", ask)
        require(node.asks.get(ask.key) is ask, "a node does not know its ask", ask, node)
    if (app := ask.app) is not None:
        require(s.partition.applications.get(app.id) is app, "an ask's application is gone", ask)
        require(app.asks.get(ask.key) is ask, "an application does not know its ask", ask)
        if state is AskState.WAITING and ask.lane is None and ask not in s.pending.order.aside:
            job = s.jobs.of.get(app)
            require(job and ask in job.kept, "a waiting ask would never be tried", ask)


def _check_node(s: Scheduler, node: Node) -> None:
    nodes, free = s.cluster.nodes, dict(node.capacity)
    for ask in node.asks.values():
        known = s.partition.asks.get(ask.key) is ask
        require(known and ask.binding and ask.binding.node is node, "a stray ask", ask, node)
        add(free, ask.shape.requests, -1)
    _same(node.free, free, "a node's free room", node)
    for window in node.windows:
        require(nodes.windows.ahead.get(window, 0) >> node.index & 1, "a lost window", node)
    reservations = nodes.reserved.get(node, [])
    for each in reservations:
        require(s.timeline.of.get(each.owner) is each, "room is reserved for nobody", node)
    add(free, nodes.withheld_on(node, reservations).items(), -1)
    _same(node.room, free, "a node's unreserved room", node)


def _check_application(s: Scheduler, app: Application) -> None:
    allocated: Resource = {}
    for ask in app.asks.values():
        require(s.partition.asks.get(ask.key) is ask, "an unknown ask", app, ask)
        if ask.binding is not None:
            add(allocated, ask.shape.charges)
    _same(app.allocated, allocated, "an application's total", app)
    require(app.queue.applications.get(app.id) is app, "a queue lacks its application", app)
    require(s.partition.queues.get(app.queue.path) is app.queue, "a queue is gone", app)
    require(app.account.queue is app.queue, "an application is charged to another queue", app)
    if job := s.jobs.of.get(app):
        _check_job(s, job)


def _check_job(s: Scheduler, job: Job) -> None:
    app, sets = job.app, job.sets.values()
    holds = {ask for ask in app.asks.values() if ask.hold}
    require(holds == {hold for each in sets for hold in each.holds}, "a stray hold", app)
    require(not holds or (job.may_hold and not gate.refuses(app)), "room is held for nothing", app)
    on_nodes = (AskState.BOUND, AskState.STRANDED)
    members = {ask for ask in app.asks.values() if ask.state in on_nodes and not ask.hold}
    counted = {ask for each in sets for ask in (*each.running, *each.terminating)}
    require(members == counted, "a job miscounts its members", app, members, counted)
    if not isinstance(job, Workload):
        return
    account, charged = job.account, job.admission is not None
    placed = (ask for ask in app.asks.values() if ask.binding is not None)
    _same(account.usage, account.recount(placed), "a Workload's charge", app)
    require(job.spec.active or not charged, "an inactive Workload has quota", app)
    require(charged or not account.usage, "a Workload is charged with no admission", app)
    require(charged == (account in account.node.admitted), "an admission is miscounted", app)
    unready = charged and not job.spec.pods_ready
    require(unready == (job in s.jobs.not_ready), "readiness is miscounted", app)
    in_line = s.pending.order.job_lane(app) or job in s.jobs.changed
    require(in_line or not job.wants_admission, "a Workload is out of line", app)


def _check_queue(queue: Queue) -> None:
    """From its own applications and the totals of its children."""
    used, leaving, waiting = Resource(), Resource(), 0
    accounts: dict[QueueAccount, Resource] = {}
    for app in queue.applications.values():
        waiting += sum(ask.state is AskState.WAITING for ask in app.asks.values())
        if isinstance(account := app.account, QueueAccount):
            add(used, app.allocated.items())
            add(accounts.setdefault(account, {}), app.allocated.items())
            going = (ask for ask in app.asks.values() if ask.leaving)
            add(leaving, (pair for ask in going for pair in ask.shape.charges))
        else:
            add(used, account_of(app).usage.items())
            add(leaving, account_of(app).usage.items() if account_of(app).evicted else ())
    for account, total in accounts.items():
        _same(account.user.used, total, "a user's usage", account.user.id)
        require(account.started or not total, "an application runs uncounted", account.user.id)
    running = sum(account.started for account in accounts)
    for child in queue.children.values():
        add(used, child.ledger.used.items())
        add(leaving, child.ledger.leaving.items())
        running, waiting = running + child.running_applications, waiting + child.waiting_asks
    _same(queue.ledger.used, used, "a queue's usage", queue)
    _same(queue.ledger.leaving, leaving, "a queue's leaving amount", queue)
    require(queue.running_applications == running, "miscounted applications", queue)
    require(queue.waiting_asks == waiting, "miscounted waiting asks", queue)


def _check_timeline(s: Scheduler) -> None:
    order = s.pending.order
    for owner, each in s.timeline.of.items():
        waits = owner.state is AskState.WAITING if isinstance(owner, Ask) else order.job_lane(owner)
        require(waits, "room is reserved for something that does not wait", owner)
        require(not any(node.removed for node in each.amounts), "a removed node is reserved", owner)
    for lane in order.lanes():
        require(not lane.app.removed, "a removed application is in line", lane.app)
