"""The core's side of the lasting record. moorage/v1/usage.proto says how it is kept."""

from dataclasses import dataclass
from heapq import nsmallest
from math import inf

from moorage_api.quantity import CPU
from moorage_api.v1 import usage_pb2 as pb
from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.meter import Run, load_of
from moorage_core.cluster.totals import Totals
from moorage_core.config import RECOVERY_QUEUE
from moorage_core.config.settings import PERIODS
from moorage_core.engine.job_runs import JobRuns
from moorage_core.model import amounts_of
from moorage_core.model.budget import period_at
from moorage_core.model.decisions import UsageReported
from moorage_core.model.errors import Refusal
from moorage_core.model.usage import Load, Row, chief_flavor
from moorage_core.quota.policies import Policies

JOBS_PER_REPORT = 1000
LATEST_TIME = 2.0**37


@dataclass(slots=True, eq=False)
class Record:
    _cluster: Cluster
    _policies: Policies
    runs: JobRuns

    def update(self, message: pb.UsageUpdate) -> None:
        _check(message)
        meter = self._cluster.meter
        if message.HasField("stored"):
            self._take(message.stored)
        meter.catch_up()
        for pod in message.pods if meter.stored else ():
            is_known = meter.correct(pod.key, pod.start, pod.end)
            if pod.end > meter.until and pod.key not in self._cluster.partition.asks:
                self._ended(pod, is_known)
        if message.unseen_until > meter.until:
            meter.estimate_ends(message.unseen_until)
        if message.report_until > meter.until and meter.stored:
            self._report(message.report_until)

    def inherit(self, earlier: "Record", heard: float) -> None:
        """Its pods count until their client was last `heard`, and on from there if they return."""
        cluster, old = self._cluster, earlier._cluster
        old.meter.catch_up()
        for ask in old.partition.asks.values():
            old.meter.stop(ask, heard, is_presumed=True)
        cluster.meter.until, cluster.meter.runs = old.meter.until, dict(old.meter.runs)
        cluster.totals, self.runs.ended = old.totals, earlier.runs.ended
        past = pb.UsageTotals()
        earlier._policies.queue_file.past.write(past)
        self._policies.queue_file.past.read(past)

    def _take(self, stored: pb.UsageTotals) -> None:
        cluster = self._cluster
        cluster.meter.stored, cluster.totals = True, Totals.read(stored)
        cluster.meter.advance(stored.until, cluster.partition.asks.values())
        self.runs.stored(stored.until)
        self._policies.queue_file.past.read(stored)
        if self._policies.spending.in_use:
            self._policies.spending.review_at(cluster.clock.now)

    def _ended(self, pod: pb.PodTimes, is_known: bool) -> None:
        """This core may have seen nothing of it, or not its end."""
        runs = self._cluster.meter.runs
        if not is_known:
            runs[pod.key] = Run(self._load_of(pod), pod.start, max(pod.end, pod.start))
        if known := self.runs.ended.get(pod.key):  # the time by which any other core would go
            known.ended = pod.end
        elif pod.name:
            self.runs.recall_pod(pod, runs[pod.key].load.row.queue)
        elif pod.workload:
            self.runs.recall_end(pod.workload, pod.end)

    def _load_of(self, pod: pb.PodTimes) -> Load:
        node = self._cluster.partition.nodes_by_name.get(pod.node)
        if name := pod.cluster_queue:
            path = self._policies.kueue.queues.path_of(name)
        else:
            asked = (pod.queue, pod.user, tuple(pod.groups), {"namespace": pod.namespace})
            try:
                path = self._policies.queue_file.path_for(*asked)
            except Refusal:
                path = RECOVERY_QUEUE
        amounts, kind = amounts_of(pod.requests), node.instance_type if node else ""
        return load_of(path, pod.user, kind, chief_flavor(pod.flavors, amounts), amounts)

    def _report(self, until: float) -> None:
        cluster, meter, ended = self._cluster, self._cluster.meter, self.runs.ended.values()
        until = min(until, period_at("day", meter.until)[1])
        if len(ended) > JOBS_PER_REPORT:
            until = min(until, nsmallest(JOBS_PER_REPORT, (run.ended for run in ended))[-1])
        used = meter.between(meter.until, until)
        report = pb.UsageReport(since=meter.until, jobs=(r for r in ended if r.ended <= until))
        report.totals.until = until
        cluster.totals.later(meter, until, used, cluster.partition.capacity).write(report.totals)
        self._policies.queue_file.past.write(report.totals)
        rows: dict[Row, list[float]] = {}
        for load, seconds in used.items():
            amounts, row = dict(load.amounts), rows.setdefault(load.row, [0.0, 0.0, 0.0])
            row[0] += seconds * load.gpus
            row[1] += seconds * amounts.get(CPU, 0) / 1000
            row[2] += seconds * amounts.get("memory", 0) / 2**30
        for key, (gpu, cores, gib) in rows.items():
            report.rows.add(**key._asdict(), gpu_seconds=gpu, core_seconds=cores, gib_seconds=gib)
        cluster.emit(UsageReported(cluster.name, report))


def _check(message: pb.UsageUpdate) -> None:
    stored, pods = message.stored, message.pods
    times = [stored.until, message.report_until, *(each.time for each in stored.decayed)]
    times.append(message.unseen_until)
    times += (time for pod in pods for time in (pod.start, pod.end, pod.created))
    if not all(0 <= time < LATEST_TIME for time in times):
        raise Refusal("a time in the usage record is negative, or no date")
    amounts = [amount for each in stored.series for amount in each.resource_seconds.values()]
    amounts += (amount for each in stored.spending for amount in each.gpu_seconds)
    amounts += (amount for each in stored.decayed for amount in each.consumed.values())
    amounts += (amount for pod in pods for amount in pod.requests.values())
    if not all(0 <= amount < inf for amount in amounts):
        raise Refusal("an amount in the usage record is negative, or no number")
    if any(len(each.gpu_seconds) != len(PERIODS) for each in stored.spending):
        raise Refusal(f"a queue's spending has one amount for each of {', '.join(PERIODS)}")
