"""What holds for pods, gangs and Workloads alike, under every filter, on seeded random clusters.

That no job is left below its minimum is judged at every step of the storms, in `stateful/`.
"""

import copy
import random
from collections import Counter
from heapq import heappop, heappush
from math import inf

import pytest

from moorage_api.v1 import query_pb2 as pb
from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec, Labels, Taint
from moorage_core.query.dry_run import dry_run
from moorage_core.query.starts import forecast
from tests.core.actions.admission.owner import ANY, LOWER, Owner, pod_set
from tests.core.engine.stateful.moves import CONSTRAINTS
from tests.core.query.reading import finish

KINDS = ("pods", "gang", "workload")

RULES = CONSTRAINTS[-9:]


class World(Owner):
    def __init__(self, seed, preempting=True):
        self.rng, self.jobs = random.Random(seed), {}
        properties = {
            "preemption.delay": "1s",
            "moorage.io/preempt-lower-priority": str(preempting),
        }
        guaranteed = {"cpu": 12} if preempting else {}
        resources = {"max": {"cpu": 20}, "guaranteed": guaranteed}
        queues = [{"name": "q", "properties": properties, "resources": resources}, {"name": "r"}]
        super().__init__(queues=queues)
        for number in range(6):
            labels = {"host": f"n{number}", "zone": ("east", "west")[number % 2]}
            taints = (Taint("drain", "", "NoSchedule"),) * (number == 5)
            self.machine(f"n{number}", self.rng.choice((4, 6)), labels=labels, taints=taints)
        self.machine("cordoned", 8, unschedulable=True)
        policies = {"within_cluster_queue": LOWER, "reclaim_within_cohort": ANY}
        for name in "qr":
            self.queue(name, 10, cohort="all", **(policies if preempting else {}))

    def draw(self, kind, **fields):
        pick = self.rng.choice
        return {
            "name": f"job{len(self.jobs)}",
            "kind": kind,
            "queue": pick("qqr"),
            "count": pick((1, 2, 3)),
            "cpu": pick((1, 2, 3)),
            "priority": pick((0, 1, 2)),
            "rules": pick(RULES),
            "labels": pick(({}, {"red": "yes"})),
            "limit": 0,
        } | fields

    def launch(self, job):
        name = job["name"]
        self.jobs[name] = job
        if job["kind"] == "workload":
            sets = [
                pod_set(
                    "main", job["count"], job["cpu"], constraints=job["rules"], labels=job["labels"]
                )
            ]
            fields = {
                "priority": job["priority"],
                "max_runtime": job["limit"],
                "queue": job["queue"],
            }
            self.submit(name, sets=sets, **fields)
            self.now -= 1
        else:
            gang = GangSpec(min_members=job["count"]) if job["kind"] == "gang" else None
            self.app(name, f"root.{job['queue']}", gang=gang)
            self.make_pods(job)

    def make_pods(self, job):
        fields = {"priority": job["priority"], "max_runtime": job["limit"], "may_preempt": True}
        rules, labels = job["rules"].SerializeToString(), Labels.of("ns", job["labels"])
        self.pods(job["name"], job["count"], job["cpu"], constraints=rules, labels=labels, **fields)

    def rest(self):
        """The owners of admitted Workloads make their pods at once."""
        self.settle()
        while podless := [
            name for name in sorted(self.admitted()) if self.held(name) and not self.pods_of(name)
        ]:
            self.make_pods(self.jobs[podless[0]])
            self.settle()

    def pods_of(self, name):
        return [ask for ask in self.s.partition.applications[name].asks.values() if not ask.hold]

    def end(self, name):
        self.release(*(ask.key for ask in self.pods_of(name)))
        if name in self.stored:
            self.delete(name)
        else:
            self.send(cmd.RemoveApplication(name))

    def fill(self):
        """Running jobs of every kind, and one that waits and may have reserved."""
        for _ in range(12):
            self.launch(job := self.draw(self.rng.choice(KINDS), priority=self.rng.choice((0, 1))))
            self.rest()
            if self.running(job["name"]) < job["count"]:
                self.end(job["name"])
            for name in set(self.preempted()) & self.stored.keys():
                self.end(name)
        self.launch(self.draw("gang", count=2, cpu=4, queue="r", priority=0, rules=RULES[0]))
        self.rest()
        self.decisions.clear()
        self._seen = 0

    def try_job(self, job):
        ask = {
            "may_preempt": True,
            "priority": job["priority"],
            "namespace": "ns",
            "labels": job["labels"],
        }
        shape = {"requests": {"cpu": 1000 * job["cpu"], "pods": 1}, "constraints": job["rules"]}
        request = pb.DryRunRequest(
            application={"id": job["name"], "queue": f"root.{job['queue']}", "user": "ann"},
            pod_sets=[{"name": "main", "count": job["count"], "shape": shape, "ask": ask}],
            gang=job["kind"] == "gang",
            cluster_queue=job["queue"] * (job["kind"] == "workload"),
            priority=job["priority"],
        )
        return dry_run(self.engine, request, self.now)


@pytest.mark.parametrize("kind", KINDS)
def test_a_dry_runs_answer_is_what_then_happens(kind):
    outcomes = Counter()
    for seed in range(60):
        world = World(seed)
        world.fill()
        # Several loose pods preempt one after another, while the first's victims still run.
        job = world.draw(kind, **({"count": 1} if kind == "pods" and seed % 2 else {}))
        answer, name = world.try_job(job), job["name"]
        outcomes[answer.outcome] += 1
        world.launch(job)
        world.settle()
        asks = world.s.partition.applications[name].asks.values()
        placed = Counter(ask.binding.node.name for ask in asks if ask.binding)
        foretold = Counter({each.node: each.pods for each in answer.placements})
        assert placed < foretold if answer.outcome == "preempts" else placed == foretold, seed
        world.wait(1.5)
        victims = {each.pod.removeprefix("ns/") or each.application[3:] for each in answer.victims}
        if kind != "pods" or job["count"] == 1 or answer.outcome != "preempts":
            assert victims == {*world.evicted(), *world.preempted()}, seed
    assert min(outcomes[each] for each in ("starts", "preempts", "waits")) >= 3


def everything(world):
    """All that a transaction can touch, and all by which the layers above would hear of it."""
    s, changes = world.s, world.s.cluster.changes
    nodes = {
        node.name: (dict(node.free), dict(node.room), set(node.asks))
        for node in s.partition.nodes.values()
    }
    ledgers = {
        path: (copy.deepcopy(vars_of(queue.ledger)), queue.running_applications, queue.waiting_asks)
        for path, queue in s.partition.queues.items()
    }
    asks = {key: (ask.state, ask.binding, ask.lane) for key, ask in s.partition.asks.items()}
    news = (
        changes.version,
        [*changes.grown, *changes.sources, *s.cluster.filters.waiters.requeued],
    )
    return nodes, ledgers, asks, news, dict(s.timeline.of), world.engine.next_deadline()


def vars_of(ledger):
    return ledger.used, ledger.leaving, ledger.pooled


@pytest.mark.parametrize("seed", range(8))
def test_a_transaction_that_is_rolled_back_leaves_no_trace(seed):
    world = World(seed)
    world.fill()
    for ask in list(world.s.partition.asks.values())[::2]:
        if ask.binding and not ask.hold:
            fields = {"labels": ask.labels, "pod_set": "main", "max_runtime": 100 + ask.serial}
            world.send(cmd.PutAsk(ask.key, ask.app.id, ask.shape.spec, ask.priority, **fields))
    world.settle()
    before, heard = everything(world), len(world.decisions)
    for kind in KINDS * 8:
        world.try_job(world.draw(kind))
        finish(forecast(world.s, list(world.s.partition.applications.values()), world.now))
        assert everything(world) == before
        assert not world.step()  # which checks every index of the filters too
    assert len(world.decisions) == heard


@pytest.mark.parametrize("seed", range(8))
def test_with_true_limits_no_reserved_job_starts_later_than_promised(seed):
    world = World(seed, preempting=False)
    # A pod that ends early can take away a neighbour, or skew a spread. So odd seeds have exact
    # limits under every filter, and even seeds have loose limits under the others.
    rng, slack = world.rng, (1,) if seed % 2 else (1, 2, 3)
    events = sorted((world.now + rng.randrange(600), 1, "") for _ in range(45))
    runtimes, promised, started = {}, {}, {}
    while events:
        moment, _, key = heappop(events)
        if moment > world.now:
            world.wait(moment - world.now - 0.5)
            world.now = moment
        if not key:
            runtime = rng.randrange(10, 200)
            job = world.draw(rng.choice(KINDS), priority=0, limit=runtime * rng.choice(slack))
            if not seed % 2 and (job["rules"].pod_affinity or job["rules"].spread):
                job["rules"] = RULES[0]
            elif job["rules"].pod_affinity:
                job["labels"] = {"red": "yes"}  # so that it can be the first
            runtimes[job["name"]] = runtime
            world.launch(job)
        elif key in world.s.partition.asks:
            name = key.partition("-")[0]
            world.release(key) if world.jobs[name]["kind"] == "pods" else world.end(name)
        if events and events[0][0] == moment:
            continue
        world.rest()
        for owner, each in world.s.timeline.of.items():
            name = getattr(owner, "key", None) or f"{owner.id}-0"
            if not (each.place or each.borrowing):  # a queue may take its own quota back
                promised[name] = min(promised.get(name, inf), each.start)
        for key, _ in world.bindings():
            if key not in started:
                started[key] = world.now
                heappush(events, (world.now + runtimes[key.partition("-")[0]], 0, key))
    assert (world.evicted(), world.preempted()) == ([], [])
    assert len(promised) > 5
    assert {
        key: started.get(key) for key, due in promised.items() if started.get(key, inf) > due
    } == {}
