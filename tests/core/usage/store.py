"""A rig with GPUs, whose client keeps the record as the shim does."""

from collections import Counter

from moorage_api.v1 import usage_pb2 as pb
from moorage_api.v1 import workloads_pb2
from moorage_core.engine import Engine
from moorage_core.engine import commands as cmd
from moorage_core.model.decisions import Bound, UsageReported
from tests.core.actions.admission.owner import message, pod_set
from tests.core.query.reading import ReadOwner

GPU = "nvidia.com/gpu"
HOUR, DAY = 3600, 86_400
MONDAY = 1_798_416_000.0  # 2026-12-28, 00:00 UTC


def gpus(count):
    return {GPU: count, "cpu": 1000, "pods": 1}


class Stored(ReadOwner):
    def __init__(self, now=MONDAY, size=8, **fields):
        self._told, self.binds = 0, True
        super().__init__(**fields)
        self.now, self.totals = now, pb.UsageTotals(until=now)
        self.rows, self.jobs = Counter(), []
        capacity = {GPU: size, "cpu": 1_000_000, "pods": 1000}
        labels = {"node.kubernetes.io/instance-type": "a100"}
        self.add_node = cmd.AddNode("n", capacity, labels=labels)
        self.update(stored=self.totals)
        self.send(self.add_node)

    def update(self, **fields):
        self.send(cmd.UpdateUsage(pb.UsageUpdate(**fields)))

    def settle(self):
        """Each bind is written at once."""
        super().settle()
        bound, self._told = self.of(Bound)[self._told :], len(self.of(Bound))
        if bound and self.binds:
            self.update(pods=[{"key": each.key, "start": each.binding.bind_time} for each in bound])

    def save(self, until=None):
        while self.totals.until < (until or self.now):
            self.update(report_until=until or self.now)
            report = self.of(UsageReported)[-1].message
            assert report.since == self.totals.until
            for row in report.rows:
                key = (report.since // DAY, row.queue, row.user, row.instance_type, row.flavor)
                self.rows[key] += row.gpu_seconds
            self.jobs += report.jobs
            self.totals = report.totals
            self.update(stored=self.totals)

    def recorded(self):
        self.save()
        return self.rows.total()

    def reconnect(self, *commands, new_core=False, pods=()):
        """`commands` bring back the applications and the pods."""
        if new_core:
            self.engine = Engine(self.engine.config)
        self.send(cmd.BeginSnapshot())
        self.update(stored=self.totals)
        workloads = [message(name, put_workload=spec) for name, spec in self.stored.items()]
        for command in (self.add_node, *self.objects.values(), *workloads, *commands):
            self.send(command)
        self.send(cmd.EndSnapshot())
        self.update(pods=pods)
        self.settle()

    def cluster_queue(self, name, quota=8, **fields):
        resources = [{"resource": GPU, "nominal": quota}, {"resource": "cpu", "nominal": 10**6}]
        flavors = [{"flavor": "default", "resources": resources}]
        groups = [{"covered_resources": [GPU, "cpu"], "flavors": flavors}]
        spec = workloads_pb2.ClusterQueue(name=name, resource_groups=groups, **fields)
        self.put_object(name, put_cluster_queue=spec)

    def job(self, name, count=1, size=1, queue="q", **fields):
        """A Workload, and its pods if it is admitted."""
        self.now -= 1
        sets = [pod_set(count=count, cpu={GPU: size, "cpu": 1000})]
        self.start(name, queue=queue, sets=sets, user="ann", **fields)
        if name in self.admitted():
            self.pods(name, count, gpus(size))
            self.settle()

    def pod(self, name, size=1, queue="root.q", user="ann", **fields):
        self.app(name, queue, user)
        self.ask(name, name, gpus(size), **fields)
        self.settle()

    def end(self, name):
        self.send(cmd.RemoveApplication(name))
        self.settle()
