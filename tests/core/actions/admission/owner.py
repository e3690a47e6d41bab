"""A rig that also plays the shim and the Workloads' owners: it stores what the core decides."""

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.engine import commands as cmd
from moorage_core.model.decisions import WorkloadDecision
from tests.core.engine.rig import Rig, resource

LOWER, ANY = pb.VICTIM_POLICY_LOWER_PRIORITY, pb.VICTIM_POLICY_ANY


def groups(cpu, **limits):
    """`cpu` is in cores: a number, or one for each flavor."""
    limits = {name: cores * 1000 for name, cores in limits.items()}
    flavors = [
        pb.FlavorQuota(
            flavor=flavor,
            resources=[pb.ResourceQuota(resource="cpu", nominal=cores * 1000, **limits)],
        )
        for flavor, cores in (cpu if isinstance(cpu, dict) else {"default": cpu}).items()
    ]
    return [pb.ResourceGroup(covered_resources=["cpu"], flavors=flavors)]


def pod_set(name="main", count=1, cpu=1, **fields):
    return pb.WorkloadPodSet(name=name, count=count, requests=resource(cpu), **fields)


def message(application="", **command):
    return cmd.WorkloadCommand(pb.WorkloadCommand(application=application, **command))


class Owner(Rig):
    def __init__(self, **fields):
        super().__init__(**fields)
        self.objects = {}  # the last command about each flavor and queue
        self.stored = {}
        self.storing = True  # False leaves each admission unanswered
        self._seen = 0
        self.flavor("default")

    def put_object(self, name, **command):
        self.objects[name, *command] = message(**command)
        self.send(message(**command))

    def flavor(self, name, **fields):
        self.put_object(name, put_flavor=pb.Flavor(name=name, **fields))

    def cohort(self, name, cpu=None, **fields):
        quota = [] if cpu is None else groups(cpu)
        self.put_object(name, put_cohort=pb.Cohort(name=name, resource_groups=quota, **fields))

    def queue(self, name, cpu, limits=None, **fields):
        spec = pb.ClusterQueue(name=name, resource_groups=groups(cpu, **(limits or {})), **fields)
        self.put_object(name, put_cluster_queue=spec)

    def local_queue(self, name, **fields):
        self.put_object(name, put_local_queue=pb.LocalQueue(name=name, **fields))

    def usage(self, **queue):
        """The last report on one queue, such as `cohort="all"`."""
        [(kind, name)] = queue.items()
        return [m.usage for m in self.heard("usage") if getattr(m.usage, kind) == name][-1]

    def configure(self, **settings):
        self.put_object("", settings=pb.AdmissionSettings(**settings))

    def machine(self, name, cpu, **fields):
        self.node(name, {"cpu": cpu * 1000, "pods": 5000}, **fields)

    def submit(self, name, cpu=1, count=1, queue="q", sets=None, **fields):
        """Each Workload is a second younger than the one before."""
        self.now += 1
        fields = {"active": True, "queue_time": self.now} | fields
        sets = sets or [pod_set(count=count, cpu=cpu)]
        self.stored[name] = pb.Workload(
            namespace="ns", name=name, cluster_queue=queue, pod_sets=sets, **fields
        )
        self.edit(name)

    def start(self, name, *args, **fields):
        self.submit(name, *args, **fields)
        self.settle()

    def edit(self, name, **fields):
        spec = pb.Workload()
        spec.CopyFrom(self.stored[name])
        for field in fields:
            spec.ClearField(field)
        spec.MergeFrom(pb.Workload(**fields))
        spec.revision += 1
        self.stored[name] = spec
        self.send(message(name, put_workload=spec))

    def give_up(self, name):
        self.edit(name, admission=None, evicted=False, evicted_time=0)

    def delete(self, name):
        del self.stored[name]
        self.send(message(name, remove_workload=name))

    def pods(self, workload, count, cpu=1, pod_set="main", name=None, **fields):
        size = {**resource(cpu), "pods": 1}
        return self.asks(workload, count, size, name, pod_set=pod_set, **fields)

    def settle(self):
        super().settle()
        while self.storing and self._seen < len(self.decisions):
            news, self._seen = self.decisions[self._seen :], len(self.decisions)
            for each in news:
                if isinstance(each, WorkloadDecision):
                    self._store(each.message)
            super().settle()

    def restart(self, *commands):
        """A snapshot: `commands` follow the Workloads, and the queues come last."""
        self.send(cmd.BeginSnapshot())
        for name, spec in self.stored.items():
            self.send(message(name, put_workload=spec))
        for command in (*commands, *self.objects.values()):
            self.send(command)
        self.send(cmd.EndSnapshot())

    def heard(self, kind, name=None):
        messages = (each.message for each in self.of(WorkloadDecision))
        return [m for m in messages if m.HasField(kind) and name in (None, m.application)]

    def admitted(self):
        """Those that the core charges."""
        return {name for name, each in self.workloads().items() if each.admission}

    def workloads(self):
        return {app.id: job for app, job in self.s.jobs.of.items() if app.queue.external}

    def preempted(self):
        return [each.application for each in self.heard("preempted")]

    def why(self, name):
        return self.heard("waiting", name)[-1].waiting

    def reason(self, name):
        return pb.WorkloadWaitReason.Name(self.why(name).reason).removeprefix(
            "WORKLOAD_WAIT_REASON_"
        )

    def flavor_of(self, name):
        return [each.flavors["cpu"] for each in self.stored[name].admission.pod_sets]

    def charged(self):
        """In cores, over all flavors."""
        amounts = self.s.partition.root.ledger.used
        return sum(amount for key, amount in amounts.items() if key.startswith("cpu@")) / 1000

    def held(self, name):
        asks = self.s.partition.applications[name].asks.values()
        return sorted(ask.binding.node.name for ask in asks if ask.hold and ask.binding)

    def _store(self, decision):
        name = decision.application
        if name not in self.stored:
            return
        if decision.HasField("admitted"):
            admitted = decision.admitted
            current = admitted.revision == self.stored[name].revision
            admission = admitted.admission if current else None
            self.edit(name, answered=admitted.revision, admission=admission)
        elif decision.HasField("reassigned") and self.stored[name].HasField("admission"):
            self.edit(name, admission=decision.reassigned)
        elif decision.HasField("preempted"):
            self.edit(name, evicted=True, evicted_time=self.now)
