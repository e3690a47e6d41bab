"""Seeded storms of every command at every step boundary, and then a calm that must make progress.

The rig checks the engine's invariants after each command and each step, and the cluster judges each
decision as it is made. MOORAGE_STORMS=5000 runs more seeds.
"""

import os
import random

import pytest

from moorage_core.actions.allocate import Fit
from moorage_core.cluster.transaction import Transaction
from moorage_core.engine import commands as cmd
from moorage_core.model import AskState
from moorage_core.model.decisions import WorkloadDecision
from moorage_core.model.resource import covers
from moorage_core.pending import pending
from moorage_core.pending.balanced import Balanced
from moorage_core.pending.lanes import JobLane
from moorage_core.pending.reporter import blocker_of_lane
from tests.core.engine.rig import queue_file
from tests.core.engine.stateful.cluster import Cluster
from tests.core.engine.stateful.moves import COHORTS, FLAVORS, QUEUES, Moves

STORMS = int(os.environ.get("MOORAGE_STORMS", "25"))
MOVES_PER_STORM = 150
ONCE_FAILED = (40, 76, 207, 453, 586, 660, 1125, 1239, 1900, 4002, 4325, 4416, 5184, 20584)


@pytest.mark.parametrize("seed", sorted({*range(STORMS), *ONCE_FAILED}))
def test_no_storm_breaks_a_rule_and_afterwards_all_that_fits_runs(seed, monkeypatch):
    if seed % 3 == 2:  # commands fall in the middle of catching up, as with a long backlog
        monkeypatch.setattr(pending, "LANES_PER_STEP", 2)
        monkeypatch.setattr(pending, "JOBS_PER_STEP", 1)
    cluster = Cluster()
    moves = Moves(cluster, random.Random(seed))
    try:
        for _ in range(MOVES_PER_STORM):
            moves.play()
            assert_no_waitlist_keeps_what_could_start(cluster)
        calm(cluster)
        assert_the_reported_usage_is_what_is_charged(cluster)
        assert_no_pod_that_fits_waits(cluster)
        assert_no_workload_that_fits_waits(cluster)
        moves.put_topology()
        give_plenty(cluster, moves.tree)
        calm(cluster)
        assert_everything_runs(cluster)
        assert_nothing_is_left_behind(cluster)
    except Exception:
        print(*cluster.story, sep="\n")
        raise


def assert_no_waitlist_keeps_what_could_start(cluster):
    """Whenever the engine is at rest. While victims leave, their preemptors keep their plans."""
    s = cluster.s
    if s.pending.catch_up():
        return
    s.clock.now = cluster.now
    is_due = s.clock.heap and s.clock.heap[0][0] <= cluster.now
    if not s.scheduling or is_due or s.allocate.placed or s.pending.order.first():
        return
    if any(each.nominated for each in s.timeline.of.values()):
        return
    for lane in s.pending.order.lanes():
        if lane.bucket in s.pending.order.blocked.listed and lane.blocked_by() is lane.bucket:
            work = lane.job if isinstance(lane, JobLane) else lane.head()
            with Transaction(s.cluster) as tx:
                outcome = s.attempt.decide(tx, work, None)
            assert not isinstance(outcome, Fit), f"{work} of {lane.app} fits"


def calm(cluster):
    """Every write succeeds, every owner obeys and every stopped pod ends, until nothing changes."""
    cluster.send(cmd.SetScheduling(True))
    for _ in range(300):
        heard = len(cluster.decisions)
        cluster.wait(100)
        busy = any(map(is_news, (*cluster.decisions[heard:], *cluster.unheard)))
        while cluster.unheard:
            cluster.hear()
        for name in [name for name, spec in cluster.stored.items() if spec.evicted]:
            for pod in cluster.pods_of(name):
                cluster.end_pod(pod.key)
            cluster.give_up(name)
        for key in [key for key, pod in cluster.pod_specs.items() if pod.terminating]:
            cluster.end_pod(key)
        if not (busy or cluster.step() or has_timers(cluster)):
            return
    raise AssertionError("the cluster does not come to rest")


def is_news(decision):
    return not (isinstance(decision, WorkloadDecision) and decision.message.HasField("usage"))


def has_timers(cluster):
    """Past usage is sampled for as long as anything runs, urgency rises, and budgets return."""
    clock, usage = cluster.s.clock, cluster.s.policies.kueue.usage
    lasting = (cluster.s.policies.queue_file.past, cluster.s.policies.spending)
    live = (name for when, _, name, _ in clock.heap if clock.due(name) == when)
    names = (name for name in live if name not in lasting)
    names = (name for name in names if not (isinstance(name, tuple) and name[0] is Balanced))
    return any(name not in ((usage, "sample"), (usage, "report")) for name in names)


def assert_the_reported_usage_is_what_is_charged(cluster):
    cluster.wait(1)
    accounts = [each.account for each in cluster.workloads().values()]
    for name, command in cluster.objects:
        kind = command.removeprefix("put_")
        if kind in ("cluster_queue", "local_queue"):
            own = [a for a in accounts if name in (a.node.name, getattr(a.local_queue, "name", ""))]
            reported = cluster.usage(**{kind: name}).resources
            charged = sum(sum(each.usage.values()) for each in own)
            assert sum(each.reserved for each in reported) == charged, name
            assert sum(each.admitted for each in reported) == charged, name


def slots(cluster, requests, allowed=-1):
    """How many such pods the nodes can take, in room that is promised to nobody."""
    nodes = [node for node in cluster.s.partition.nodes.values() if allowed >> node.index & 1]
    return sum(
        min(node.room.get(name, 0) // amount for name, amount in requests)
        for node in nodes
        if covers(node.room, requests)
    )


def assert_no_pod_that_fits_waits(cluster):
    s = cluster.s
    for app in s.partition.applications.values():
        if (
            not app.active
            or app.queue.settings.paused
            or app.queue.settings.wait_policy == "strict"
        ):
            continue
        waiting = [ask for ask in app.asks.values() if ask.state is AskState.WAITING]
        for ask in waiting:
            fits = slots(cluster, ask.shape.requests, s.cluster.nodes.allowed(ask))
            if ask.lane and fits and not app.account.refuses_pod(ask):
                assert s.timeline.of, f"{ask} fits"
    # Whole gangs are harder to judge: but none may start merely because it is tried again.
    bound, admitted = cluster.bindings(), cluster.admitted()
    s.pending.order.rebuild()
    cluster.settle()
    assert (cluster.bindings(), cluster.admitted()) == (bound, admitted), "it was not requeued"


def assert_no_workload_that_fits_waits(cluster):
    admitted = cluster.admitted()
    for name, spec in cluster.stored.items():
        if name not in admitted and spec.active and not (spec.blocked or spec.finished):
            assert cluster.heard("waiting", name), f"{name} was never told why it waits"
            workload = cluster.workloads()[name]
            blocker = blocker_of_lane(cluster.s.pending.order.job_lane(workload.app))
            node, wanted = workload.account.node, blocker.wanted
            if cluster.reason(name) == "QUOTA" and wanted and not node.spec.strict_fifo:
                assert cluster.s.timeline.of or any(n > node.available(key) for key, n in wanted)


def give_plenty(cluster, tree):
    cluster.send(cmd.SetConfig(queue_file([{"name": name} for name in QUEUES])))
    cluster.configure()
    for name in COHORTS:
        cluster.cohort(name)
    for name in QUEUES:
        cluster.queue(name, dict.fromkeys(("default", *FLAVORS), 1000))
    for name in FLAVORS:
        cluster.flavor(name, topology=tree)
    for index in range(2):
        name = f"large{index}"
        labels = {"host": name, "zone": name}
        cluster.machines[name] = cmd.AddNode(name, {"cpu": 10**6, "pods": 999}, name, labels)
        cluster.send(cluster.machines[name])


def assert_everything_runs(cluster):
    """Everything active, that is, which asks nothing of a node but room."""

    def plain(shape, labels):
        return not (shape.constraints or shape.required_node or labels.values)

    for name, app in cluster.apps.items():
        pods, gang = cluster.pods_of(name), app.gang
        if gang and (
            len(pods) < gang.min_members
            or any(each.topology for each in (gang, *gang.pod_sets))
            or not all(plain(each.shape, each.labels) for each in (*pods, *gang.pod_sets))
        ):
            continue
        for pod in pods if app.active and not app.placeholders else ():
            assert pod.node or not plain(pod.shape, pod.labels), f"{pod.key} does not run"
    for name, spec in cluster.stored.items():
        simple = not any(each.labels or each.constraints.ByteSize() for each in spec.pod_sets)
        simple = simple and not any(each.HasField("topology") for each in spec.pod_sets)
        if simple and spec.active and not (spec.blocked or spec.finished):
            assert spec.HasField("admission"), f"{name} is not admitted"
            for pod in cluster.pods_of(name):
                assert pod.node or not plain(pod.shape, pod.labels), f"{pod.key} does not run"


def assert_nothing_is_left_behind(cluster):
    s = cluster.s
    for name in list(cluster.stored):
        cluster.delete(name)
    for name in list(cluster.apps):
        cluster.send(cmd.RemoveApplication(name))
    for key in list(cluster.pod_specs):
        cluster.end_pod(key)
    cluster.apps.clear()
    calm(cluster)
    assert not (s.partition.applications or s.partition.asks or cluster.used())
    assert not any(each.workloads for each in s.policies.kueue.usage.local_queues.values())
    assert not (s.cluster.shapes.known or s.cluster.nodes.reserved or s.timeline.of)
    assert all(node.free.items() >= node.capacity.items() for node in s.partition.nodes.values())
