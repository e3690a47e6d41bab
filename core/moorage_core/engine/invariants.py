"""Recomputes every total from the bindings, and compares it with the one that was kept."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from moorage_core.engine.room import withheld
from moorage_core.model import Ask, AskState, Ledger, Queue, Resource
from moorage_core.model.resource import add
from moorage_core.pending.lanes import PodLane
from moorage_core.quota.queue_file.account import QueueAccount

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler


def check_invariants(s: Scheduler) -> None:
    for ask in s.partition.asks.values():
        _check_ask(s, ask)
    _check_nodes(s)
    _check_applications(s)
    _check_queues(s)
    _check_order(s)
    asks = s.partition.asks.values()
    s.fit.check((ask, ask.binding.node) for ask in asks if ask.binding)
    s.preemption.check()
    s.admission.check()


def require(holds: object, problem: str, *subjects: object) -> None:
    """Not `assert`: the health check must work under `python -O` too."""
    if not holds:
        raise AssertionError(f"{problem}: {', '.join(map(repr, subjects))}")


def _same(kept: Resource, recomputed: Resource, what: str, subject: object) -> None:
    kept = {name: amount for name, amount in kept.items() if amount}
    recomputed = {name: amount for name, amount in recomputed.items() if amount}
    require(kept == recomputed, f"{what} is wrong", subject, kept, recomputed)


def _check_ask(s: Scheduler, ask: Ask) -> None:
    placed = ask.state in (AskState.PLACED, AskState.BOUND)
    require(ask.state is not AskState.GONE, "an ask that has gone is still known", ask)
    require(placed == (ask.binding is not None), "an ask's state and binding disagree", ask)
    require((ask.state is AskState.STRANDED) == (ask in s.asks.stranded), "bad stranding", ask)
    require(ask.lane is None or ask.state is AskState.WAITING, "a placed ask is in line", ask)
    require(s.shapes.known.get(ask.shape.spec) is ask.shape, "an ask's shape is unknown", ask)
    if ask.binding is not None:
        node = ask.binding.node
        require(s.partition.nodes.get(node.uid) is node, "an ask is on a removed node", ask)
        require(node.asks.get(ask.key) is ask, "a node does not know its ask", ask, node)
    if (app := ask.app) is not None:
        require(s.partition.applications.get(app.id) is app, "an ask's application is gone", ask)
        require(app.asks.get(ask.key) is ask, "an application does not know its ask", ask)
        if ask.state is AskState.WAITING and ask.lane is None and app.steward is None:
            require(ask in s.asks.backing_off, "a waiting ask would never be tried", ask)
        if ask.state is AskState.PLACED:
            require(s.cycle.placed is ask or app.locked, "a placement was left half done", ask)


def _check_nodes(s: Scheduler) -> None:
    capacity: Resource = {}
    for node in s.partition.nodes.values():
        add(capacity, node.capacity.items())
        free = dict(node.capacity)
        for ask in node.asks.values():
            known = s.partition.asks.get(ask.key) is ask
            require(known and ask.binding and ask.binding.node is node, "a stray ask", ask, node)
            add(free, ask.shape.requests, -1)
        _same(node.free, free, "a node's free room", node)
        for claim in s.room.claims.get(node, ()):
            add(free, withheld(claim, node).items(), -1)
        _same(node.room, free, "a node's unreserved room", node)
    _same(s.partition.capacity, capacity, "the capacity", s.name)
    claims = [each.claim for each in s.reservations.held.values() if not each.lifted]
    expected = Counter((node, claim) for claim in claims for node in claim.amounts)
    found = Counter((node, claim) for node, each in s.room.claims.items() for claim in each)
    require(found == expected, "room is reserved for nobody", found, expected)
    require(not any(node.removed for node in s.room.claims), "a removed node is reserved")


def _check_applications(s: Scheduler) -> None:
    users = []
    for app in s.partition.applications.values():
        allocated: Resource = {}
        for ask in app.asks.values():
            require(s.partition.asks.get(ask.key) is ask, "an unknown ask", app, ask)
            if ask.binding is not None:
                add(allocated, ask.shape.requests)
        _same(app.allocated, allocated, "an application's total", app)
        require(app.queue.applications.get(app.id) is app, "a queue lacks its application", app)
        require(s.partition.queues.get(app.queue.path) is app.queue, "a queue is gone", app)
        if isinstance(app.account, QueueAccount):
            users.append((app, allocated))
    faults = s.limits.check(users)
    require(not faults, "users' totals are wrong", *faults)


def _check_queues(s: Scheduler) -> None:
    ledgers = {queue: Ledger() for queue in s.partition.root.walk()}
    running: Counter[Queue] = Counter()
    waiting: Counter[Queue] = Counter()
    for app in s.partition.applications.values():
        parts, asks = app.account.charged(), s.asks.waiting_in(app)
        for queue in app.queue.lineage:
            ledger = ledgers[queue]
            for total, part in zip(
                (ledger.used, ledger.held, ledger.terminating), parts, strict=True
            ):
                add(total, part.items())
            running[queue] += app.started
            waiting[queue] += asks
    for queue, ledger in ledgers.items():
        _same(queue.ledger.used, ledger.used, "a queue's usage", queue)
        _same(queue.ledger.held, ledger.held, "a queue's held amount", queue)
        _same(queue.ledger.terminating, ledger.terminating, "a queue's terminating amount", queue)
        require(queue.running_applications == running[queue], "miscounted applications", queue)
        require(queue.waiting_asks == waiting[queue], "miscounted waiting asks", queue)


def _check_order(s: Scheduler) -> None:
    for lane in s.order.lanes():
        require(not lane.app.removed, "a removed application is in line", lane.app)
        if isinstance(lane, PodLane):
            require(all(ask.lane is lane for ask in lane.waiting()), "a stray ask", lane.app)
    for holder in s.reservations.held:
        waits = holder.lane is not None if isinstance(holder, Ask) else holder.parent is not None
        require(waits, "room is reserved for something that does not wait", holder)
