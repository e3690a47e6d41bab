"""Everything that can happen to a cluster, at random. Small numbers make collisions likely."""

from itertools import count

from msgspec.structs import replace

from moorage_api.v1 import constraints_pb2 as fit
from moorage_api.v1 import scheduler_pb2, topology_pb2
from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec, Labels, PodSet, Taint
from moorage_core.model.node import Window
from tests.core.actions.admission.owner import message, pod_set
from tests.core.engine.rig import queue_file, shape
from tests.core.placement.topology.racks import request

NODES, QUEUES = ("n1", "n2", "n3", "n4"), ("q", "r", "s")
FLAVORS, COHORTS = ("east", "west"), ("team", "company")
_RED = fit.LabelSelector(requirements=[fit.Requirement(key="red", operator="Exists")])
_BY_HOST = fit.PodTerm(topology_key="host", selector=_RED, namespaces=["ns"])
_BY_ZONE = fit.PodTerm(topology_key="zone", selector=_RED, namespaces=["ns"])
CONSTRAINTS = (
    *[fit.Constraints()] * 10,
    fit.Constraints(node_selector=[fit.Label(key="zone", value="east")]),
    fit.Constraints(host_ports=[fit.HostPort(port=80)]),
    fit.Constraints(disks=[fit.InlineDisk(id="disk")]),
    fit.Constraints(tolerations=[fit.Toleration(key="drain", operator="Exists")]),
    fit.Constraints(pod_anti_affinity=[_BY_HOST]),
    fit.Constraints(pod_affinity=[_BY_ZONE]),
    fit.Constraints(spread=[fit.Spread(topology_key="zone", selector=_RED, max_skew=1)]),
)
PROPERTIES = {
    "application.sort.policy": ("fifo", "fifo", "fair"),
    "moorage.io/policy": ("backfill", "backfill", "balanced", "strict", "best-effort"),
    "moorage.io/runtime-cap": ("0", "0", "0", "30s", "500s"),
    "moorage.io/paused": (*["false"] * 7, "true"),
    "moorage.io/preempt-lower-priority": ("true", "false"),
    "moorage.io/evict-backfilled": ("true", "false"),
    "moorage.io/usage-half-life": ("0", "0", "168h"),
    "moorage.io/budget-gpu-hours": ("1", "1", "1", "0"),
    "moorage.io/budget-spent": ("idle",),
    "preemption.delay": ("1s",),
    "quota.preemption.delay": ("5s",),
}
TOPOLOGIES = (
    *[None] * 2,
    request(required="zone"),
    request(required="zone", group="g"),
    request(required="zone", slices={"host": 2}),
    request(preferred="host"),
    request(slices={"host": 2}, exclusive=True),
)
LOCAL_QUEUES, WEIGHTS = ("ns/a", "ns/b", "ns/c"), (None, None, 0, 0.5, 3)
MOVES = {}


def move(weight):
    return lambda method: MOVES.setdefault(method, weight) and method


class Moves:
    def __init__(self, cluster, rng):
        self.c, self.rng, self.pick = cluster, rng, rng.choice
        self.serials = count()
        # Each storm favours some kinds of move and leaves out others, so that it gets further.
        self.weights = [weight * self.pick((0, 1, 1, 1, 1, 3)) for weight in MOVES.values()]
        self.flavor_lists = rng.sample((FLAVORS, ("default",)), self.pick((1, 1, 2)))
        self.sharing = self.pick_sharing()
        cluster.configure(**self.sharing)
        self.reload()
        self.tree = self.pick(("", "tree"))
        self.put_topology()
        cluster.flavor("default", topology=self.tree)
        for name in FLAVORS:
            cluster.flavor(name, node_labels={"zone": name}, topology=self.tree)
        for name in NODES[1:]:
            self.put_node(name)
        for name in QUEUES:
            self.put_cluster_queue(name)

    def play(self):
        """One move, then a few steps, so that commands land on every kind of step boundary."""
        self.rng.choices(list(MOVES), self.weights)[0](self)
        for _ in range(self.pick((0, 0, 1, 1, 2, 3, 8, 20, 60))):
            if not self.c.step():
                break
        for _ in range(self.pick((0, 0, 1, 3, 20, 60))):
            if self.c.unheard:
                self.c.hear(write_fails=self.chance(0.1))

    def chance(self, probability):
        return self.rng.random() < probability

    def some(self, things):
        """At most one, to loop over."""
        return self.rng.sample(list(things), min(len(things), 1))

    def name(self, kind):
        return f"{kind}{next(self.serials)}"

    def labels(self):
        return self.pick(({}, {}, {"red": "yes"}))

    def shape(self, constraints=None, **fields):
        rules = self.pick(CONSTRAINTS) if constraints is None else constraints
        size = {"cpu": 1000 * self.pick((1, 1, 2, 3)), "pods": 1}
        return shape(size, rules.SerializeToString(), **fields)

    def topology(self):
        return self.pick(TOPOLOGIES) if self.tree else None

    def rank(self):
        return self.pick((-1, 0, 1, 2))

    # The cluster

    @move(0.5)
    def put_topology(self):
        if self.tree:
            tree = topology_pb2.Topology(name=self.tree, levels=["zone", "host"])
            self.c.put_object(self.tree, put_topology=tree)

    @move(4)
    def put_node(self, name=None):
        name = name or self.pick(NODES)
        start = self.c.now + self.pick((-2, 3, 50, 600))
        facts = {
            "capacity": {"cpu": 1000 * self.pick((2, 4, 6)), "pods": 8},
            "labels": {"host": name, "zone": self.pick(FLAVORS)},
            "taints": (Taint("drain", "", "NoSchedule"),) if self.chance(0.1) else (),
            "unschedulable": self.chance(0.1),
            "not_ready": self.chance(0.1),
            "windows": (Window(start, start + self.pick((5, 300))),) * self.chance(0.25),
        }
        if known := self.c.machines.get(name):
            self.c.machines[name] = replace(known, **facts)
            self.c.send(cmd.UpdateNode(known.uid, **facts))
        else:
            self.c.machines[name] = cmd.AddNode(name, uid=self.name("uid"), **facts)
            self.c.send(self.c.machines[name])

    @move(1)
    def remove_node(self):
        for name in self.some(self.c.machines):
            self.c.send(cmd.RemoveNode(self.c.machines.pop(name).uid, keep_asks=self.chance(0.5)))

    @move(1)
    def reload(self):
        def queue(name):
            most = self.pick((4, 8, 99))
            return {
                "name": name,
                "resources": {"max": {"cpu": most}, "guaranteed": {"cpu": self.pick((1, 4))}},
                "maxapplications": self.pick((0, 0, 2)),
                "properties": {key: self.pick(values) for key, values in PROPERTIES.items()},
                "limits": [{"users": ["ann"], "maxresources": {"cpu": 4}}] * self.chance(0.2),
            }

        queues = [queue(name) for name in QUEUES if name == "q" or self.chance(0.85)]
        brakes = {"paused": self.chance(0.1), "maxevictionsperminute": self.pick((2, 600))}
        sort = {"type": self.pick(("fair", "binpacking"))}
        self.c.send(cmd.SetConfig(queue_file(queues, preemption=brakes, nodesortpolicy=sort)))

    @move(5)
    def time_passes(self):
        self.c.now += self.pick((1, 1, 3, 10, 40, 400))

    @move(0.7)
    def restart(self):
        self.c.crash(lambda: self.chance(0.1) and self.c.step())

    @move(0.5)
    def stand_by_or_lead(self):
        self.c.send(cmd.SetScheduling(not self.c.s.scheduling or self.chance(0.7)))

    @move(0.5)
    def other_objects(self):
        namespace = fit.Namespace(name="ns", labels=self.labels())
        self.c.send(cmd.PutObject(fit.ClusterObject(namespace=namespace)))
        budget = scheduler_pb2.DisruptionBudget(namespace="ns", name="b", selector=_RED)
        budget.disruptions_allowed = self.pick((0, 1))
        self.c.send(cmd.PutBudget(budget))

    # Applications and pods

    @move(6)
    def add_application(self):
        name, timing = (
            self.name("app"),
            {"timeout": self.pick((0, 0, 30)), "soft": self.chance(0.2)},
        )
        sets = tuple(
            PodSet(each, self.pick((1, 2)), self.shape(), topology=self.topology()) for each in "ab"
        )
        kind = self.pick(
            (
                *[{}] * 3,
                {
                    "gang": GangSpec(
                        min_members=self.pick((2, 3)), topology=self.topology(), **timing
                    )
                },
                {"gang": GangSpec(sets[: self.pick((1, 2))], **timing)},
                {"placeholders": cmd.PlaceholderSpec((("cpu", 2000),), 30), "expires": True},
            )
        )
        self.c.apps[name] = cmd.AddApplication(
            name,
            f"root.{self.pick(QUEUES)}",
            self.pick(("ann", "bob")),
            created=self.c.now,
            active=self.chance(0.9),
            max_runtime=self.pick((0, 0, 20, 100)),
            counts_as=self.pick(("", "", "shared")),
            **kind,
        )
        self.c.send(self.c.apps[name])
        for _ in range(self.pick((0, 1, 3, 4))):
            self.add_pod(name)

    @move(2)
    def suspend_or_resume_application(self):
        for name in self.some(self.c.apps):
            app = self.c.apps[name] = replace(self.c.apps[name], active=self.chance(0.6))
            self.c.send(cmd.UpdateApplication(name, app.active, app.gang, app.max_runtime))

    @move(3)
    def remove_application(self):
        for name in self.some(self.c.apps):
            everything = cmd.ReleaseAsk("", name, confirm=True)
            self.c.send(everything if self.chance(0.3) else cmd.RemoveApplication(name))
            self.c.forget_app(name)
            self.c.send(cmd.RemoveApplication(name))

    @move(6)
    def add_pod(self, name=None):
        for app in [self.c.apps[name]] if name else self.some(self.c.apps.values()):
            pod = cmd.PutAsk(
                self.name("pod"),
                app.application,
                self.shape(required_node=self.pick(NODES) if self.chance(0.05) else ""),
                priority=self.pick((0, 0, 5)),
                created=self.c.now,
                labels=Labels.of("ns", self.labels()),
                may_preempt=self.chance(0.7),
                rank=self.rank(),
            )
            if app.gang and app.gang.pod_sets:
                member = self.pick(app.gang.pod_sets)
                pod = replace(pod, pod_set=member.name, shape=member.shape, labels=member.labels)
            elif app.placeholders:
                pod = replace(pod, pod_set="a", placeholder=self.chance(0.6))
            self.c.put_pod(pod)

    @move(1)
    def another_scheduler_binds(self):
        waiting = [pod for pod in self.c.pod_specs.values() if not pod.node]
        for pod in self.some([*waiting, cmd.PutAsk(self.name("foreign"), "", self.shape())]):
            self.c.put_pod(pod, node=self.pick(NODES))

    @move(1)
    def change_pod(self):
        for pod in self.some(self.c.pod_specs.values()):
            resized = replace(pod.shape, requests=self.shape().requests)
            labels = Labels.of("ns", self.labels())
            self.c.put_pod(pod, **self.pick(({}, {"shape": resized}, {"labels": labels})))

    @move(1)
    def block_pod(self):
        for pod in self.some([pod for pod in self.c.pod_specs.values() if not pod.node]):
            self.c.put_pod(pod, blocked="it has a gate")
            self.c.step()
            self.c.put_pod(pod)

    @move(3)
    def stop_pod(self):
        for key in self.some(self.c.pod_specs):
            self.c.stop_pod(key)

    @move(8)
    def end_pod(self):
        leaving = [key for key, pod in self.c.pod_specs.items() if pod.terminating]
        for key in self.some(leaving if leaving and self.chance(0.7) else self.c.pod_specs):
            self.c.end_pod(key, replace=self.chance(0.4))

    # Workloads

    @move(2)
    def put_cluster_queue(self, name=None):
        self.c.queue(
            name or self.pick(QUEUES),
            {flavor: self.pick((0, 2, 4, 8)) for flavor in self.pick(self.flavor_lists)},
            self.pick(({}, {}, {"borrowing_limit": 2}, {"lending_limit": 1})),
            cohort=self.pick(("", "team", *COHORTS)),
            strict_fifo=self.chance(0.2),
            within_cluster_queue=self.pick((0, 1, 1, 2)),
            reclaim_within_cohort=self.pick((0, 1, 3)),
            borrow_within_cohort=self.pick((0, 0, 1)),
            try_next_flavor_before_borrowing=self.chance(0.3),
            preempt_before_next_flavor=self.chance(0.3),
            flavor_preference=self.pick((0, 1)),
            held=self.chance(0.1),
            best_effort=self.chance(0.2),
            balanced=self.chance(0.2),
            runtime_cap=self.pick((0, 0, 0, 30, 500)),
            quota_only=self.chance(0.2),
            weight=self.pick(WEIGHTS),
            by_past_usage=self.chance(0.6),
        )

    def pick_sharing(self):
        past = pb.AdmissionFairSharing(half_life=self.pick((0, 20, 100)), sampling_interval=50)
        return {
            "fair_strategies": self.pick(((), (), (0,), (1,), (0, 1), (0, 1))),
            "admission_fair_sharing": self.pick((None, past)),
            "usage_report_interval": 1,
        }

    @move(1.5)
    def put_local_queue(self):
        past = pb.PastUsage(consumed={"cpu": self.pick((0, 1, 4))}, time=self.c.now - 5)
        name, past = self.pick(LOCAL_QUEUES), self.pick((None, past))
        self.c.local_queue(name, weight=self.pick(WEIGHTS), past=past)

    @move(1)
    def put_cohort_flavor_or_settings(self):
        parent = self.pick(("", "company", "company", "team"))
        fields = {"parent": parent * self.chance(0.5), "weight": self.pick(WEIGHTS)}
        self.c.cohort(self.pick(COHORTS), self.pick((None, 2, 6)), **fields)
        flavor = self.pick(FLAVORS)
        self.c.flavor(flavor, node_labels={"zone": flavor}, topology=self.tree)
        self.sharing = self.pick_sharing() if self.chance(0.3) else self.sharing
        timeout = self.pick((0, 30))
        self.c.configure(block_admission=self.chance(0.1), hold_timeout=timeout, **self.sharing)

    @move(0.2)
    def remove_queue_object(self):
        for name, kind in self.some(
            [key for key in self.c.objects if key[0] not in ("", "default")]
        ):
            del self.c.objects[name, kind]
            self.c.send(message(**{kind.replace("put", "remove"): name}))

    @move(7)
    def submit_workload(self):
        sets = [
            pod_set(
                name,
                self.pick((1, 1, 2, 3)),
                self.pick((1, 1, 2)),
                min_count=self.pick((0, 0, 1)),
                constraints=self.pick(CONSTRAINTS),
                labels=self.labels(),
                topology=self.topology(),
            )
            for name in "ab"[: self.pick((1, 1, 2))]
        ]
        fields = {"priority": self.pick((0, 0, 5, 9)), "active": self.chance(0.9)}
        fields["max_runtime"] = self.pick((0, 0, 20, 100))
        fields["local_queue"] = self.pick(("", *LOCAL_QUEUES))
        self.c.submit(self.name("job"), queue=self.pick(QUEUES), sets=sets, **fields)

    @move(5)
    def edit_workload(self):
        for name, spec in self.some(self.c.stored.items()):
            fewer = [pb.WorkloadPodSet.FromString(s.SerializeToString()) for s in spec.pod_sets]
            fewer[0].reclaimable = 1
            edits = [
                {"active": not spec.active},
                {"blocked": "" if spec.blocked else "suspended"},
                {"priority": self.pick((0, 5, 9))},
                {"pods_ready": True},
                {"local_queue": self.pick(LOCAL_QUEUES)},
                {"pod_sets": fewer},
                {"finished": self.chance(0.3) or spec.finished},
                {"evicted": True, "evicted_time": self.c.now}
                if spec.HasField("admission")
                else {"cluster_queue": self.pick(QUEUES)},
            ]
            self.c.edit(name, **self.pick(edits))

    @move(7)
    def owner_makes_pods(self):
        admitted = [spec for spec in self.c.stored.values() if spec.HasField("admission")]
        for spec in self.some(admitted if self.chance(0.9) else self.c.stored.values()):
            for each in spec.pod_sets:
                size = shape({**each.requests, "pods": 1}, each.constraints.SerializeToString())
                for _ in range(self.pick((1, each.count))):
                    pod = cmd.PutAsk(self.name("pod"), spec.name, size, created=self.c.now)
                    labels = Labels.of("ns", each.labels)
                    self.c.put_pod(pod, pod_set=each.name, labels=labels, rank=self.rank())

    @move(5)
    def owner_obeys_eviction(self):
        for name in self.some([name for name, spec in self.c.stored.items() if spec.evicted]):
            for pod in self.c.pods_of(name):
                self.c.stop_pod(pod.key)
            self.c.give_up(name)

    @move(3)
    def delete_workload(self):
        for name in self.some(self.c.stored):
            self.c.delete(name)
            for pod in self.c.pods_of(name):
                self.c.stop_pod(pod.key)
