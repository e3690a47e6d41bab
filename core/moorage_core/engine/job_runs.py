"""What a replay needs to know of each job. Those that have ended are kept until they are stored."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from math import inf

from moorage_api.v1 import usage_pb2 as pb
from moorage_api.v1 import workloads_pb2
from moorage_api.v1.constraints_pb2 import Constraints
from moorage_core.cluster.cluster import Cluster
from moorage_core.jobs.gang import Gang
from moorage_core.jobs.jobs import Jobs
from moorage_core.jobs.workload import Workload
from moorage_core.model import Application, Ask, AskState, amounts_of

MAX_UNSTORED = 200_000
MAX_RULE_BYTES = 4096
MAX_POD_SETS = 64
ROUNDING = 2.0
"""Creation times are whole seconds. What came within so many of one is dated by when it came."""


@dataclass(slots=True)
class _Unseen:
    """A Workload's run from before this core, of which the core has seen no pod.

    The Workload finishes only once Moorage is back, so its pods' own times say when the run ended.
    """

    start: float
    longest_before: float
    end: float = 0


class JobRuns:
    def __init__(self, cluster: Cluster, jobs: Jobs) -> None:
        self._meter, self._clock, self._jobs = cluster.meter, cluster.clock, jobs
        self._applications = cluster.partition.applications
        self.ended: dict[str, pb.JobRun] = {}
        self.unseen: dict[str, _Unseen] = {}  # by application
        self._named: dict[str, str] = {}  # those applications, by `namespace/name`

    def pod_ends(self, ask: Ask) -> None:
        """Call it while the pod is still bound. A gang's run ends with its last pod."""
        app, now = ask.app, self._clock.now
        if app is None or not _runs(ask):
            return
        if app.queue.external:
            self.unseen.pop(app.id, None)
            return
        job = self._jobs.of.get(app)
        if not isinstance(job, Gang):
            self.keep(ask.key, _until(now, _of_pods(app, [ask])), now)
            return
        job.run = job.run or self._of_gang(job)
        if job.run and not any(_runs(other) for other in app.asks.values() if other is not ask):
            self.keep(ask.key, _until(now, job.run), now)
            job.run = None

    def workload_changes(self, workload: Workload, spec: workloads_pb2.Workload, ran: bool) -> None:
        """Call it before the Workload follows `spec`. `ran`: it now gives its admission up."""
        now, is_new = self._clock.now, not workload.spec.revision
        is_unseen = not (ran or workload.run) and spec.past_seconds > workload.spec.past_seconds
        if is_unseen and 0 < spec.past_seconds < spec.past_until < inf:
            _recall(workload, spec)
        app = workload.app
        if is_new and spec.admission.time and not (spec.finished or spec.awaits_checks):
            start = max(spec.admission.time, spec.checked_time)
            self._named[f"{spec.namespace}/{spec.name}"] = app.id
            self.unseen[app.id] = _Unseen(start, workload.run.runtime if workload.run else 0)
        if ran and any(map(_runs, app.asks.values())):
            self.unseen.pop(app.id, None)
        if ran and not workload.awaits_checks:
            unseen = self.unseen.get(app.id)
            workload.run = self._of_workload(workload, (unseen and unseen.end) or now)
        if is_new and spec.finished and spec.admission.time:  # it ended while no core knew it
            run = _describe(app, spec)
            run.started = max(spec.admission.time, spec.checked_time)
            _until(spec.finished_time, run)
            if earlier := workload.run:
                run.started, run.runtime = earlier.started, max(run.runtime, earlier.runtime)
            if app.id not in self.ended:
                self.keep(app.id, run, spec.finished_time)
            workload.run = None
        elif workload.run and (spec.finished or workload.removed):
            is_dated = is_new or spec.finished_time > self._meter.until
            ended = spec.finished_time if is_dated else now
            self.keep(app.id, workload.run, ended)
            workload.run = None

    def recall_pod(self, pod: pb.PodTimes, queue: str) -> None:
        """One that is a job by itself, and that ended while no core knew it."""
        run = pb.JobRun(
            name=f"{pod.namespace}/{pod.name}",
            queue=queue,
            user=pod.user,
            priority=pod.priority,
            created=pod.created,
            started=pod.start,
            pod_sets=[_pod_set(1, pod.requests.items(), pod.constraints.SerializeToString())],
        )
        self.keep(pod.key, _until(pod.end, run), pod.end)

    def recall_end(self, workload: str, end: float) -> None:
        """Of a Workload's pod. It may be told before or after the Workload finishes."""
        application = self._named.get(workload, "")
        if (unseen := self.unseen.get(application)) and end > unseen.start:
            unseen.end = max(unseen.end, end)
            if run := self.ended.get(application):
                run.runtime = max(unseen.longest_before, unseen.end - unseen.start)

    def keep(self, key: str, run: pb.JobRun, ended: float) -> None:
        if ended > self._meter.until:
            run.ended, self.ended[key] = ended, run
            if len(self.ended) > MAX_UNSTORED:
                self.ended = dict(islice(self.ended.items(), MAX_UNSTORED // 10, None))

    def stored(self, until: float) -> None:
        self.ended = {key: run for key, run in self.ended.items() if run.ended > until}
        for application in self.unseen.keys() - self.ended.keys():
            if application not in self._applications:
                del self.unseen[application]
        self._named = {name: app for name, app in self._named.items() if app in self.unseen}

    def unfinished(self, app: Application, now: float) -> list[pb.JobRun]:
        """Its jobs that run or wait, with what they have run so far."""
        job = self._jobs.of.get(app)
        if isinstance(job, Workload):
            is_live = not (job.removed or job.spec.finished)
            return [self._of_workload(job, now)] if is_live and (job.run or app.active) else []
        if isinstance(job, Gang):
            run = job.run or self._of_gang(job)
            return [_until(now, run)] if run else []
        pods = (ask for ask in app.asks.values() if _runs(ask) or _waits(ask))
        return [_until(now, _of_pods(app, [ask])) for ask in pods]

    def _of_gang(self, gang: Gang) -> pb.JobRun | None:
        asks = gang.app.asks.values()
        members = list(filter(_runs, asks)) or list(filter(_waits, asks))
        if not members:
            return None
        run = _of_pods(gang.app, members)
        run.name, run.gang = gang.app.name or gang.app.id, True
        requests = (gang.spec.topology, *(each.topology for each in gang.spec.pod_sets))
        if topology := next(filter(None, requests), None):
            run.pod_sets[0].topology.CopyFrom(topology)
        return run

    def _of_workload(self, workload: Workload, now: float) -> pb.JobRun:
        run = _describe(workload.app, workload.spec)
        if workload.run is not None:
            run.started, run.runtime = workload.run.started, workload.run.runtime
        if workload.admission is not None and not workload.awaits_checks:
            run.started = run.started or workload.start_time
            run.runtime = max(run.runtime, now - workload.start_time)
        heard = workload.app.history[0][0] if workload.app.history else inf
        run.created = max(min(heard, run.created + ROUNDING, run.started or inf), 0)
        return run


def _recall(workload: Workload, spec: workloads_pb2.Workload) -> None:
    """Of the runs before a snapshot, its object tells only the sum. They count as one."""
    run = workload.run = _describe(workload.app, spec)
    run.started, run.runtime = spec.past_until - spec.past_seconds, spec.past_seconds
    run.created = min(run.created, run.started)
    usage = workload.app.usage
    if not (usage.by_type or workload.app.asks):  # else its pods are counted
        totals = usage.by_type[""] = {}
        for pods in run.pod_sets:
            for name, amount in pods.requests.items():
                totals[name] = totals.get(name, 0) + amount * pods.count * run.runtime
        usage.started, usage.settled = run.started, spec.past_until


def _runs(ask: Ask) -> bool:
    return ask.state is AskState.BOUND and not (ask.hold or ask.placeholder)


def _waits(ask: Ask) -> bool:
    return ask.state is AskState.WAITING and not (ask.hold or ask.placeholder)


def _until(time: float, run: pb.JobRun) -> pb.JobRun:
    run.runtime = max(time - run.started, 0) if run.started else 0
    return run


def _of_pods(app: Application, asks: list[Ask]) -> pb.JobRun:
    first = asks[0]
    started = min((ask.binding.bind_time for ask in asks if ask.binding), default=0)
    made, heard = max(ask.created for ask in asks), app.history[0][0] if app.history else inf
    came = heard if len(asks) == 1 and heard >= made else inf
    run = pb.JobRun(
        name=f"{first.labels.namespace}/{first.name}" if first.name else first.key,
        queue=app.queue.path,
        user=app.user[:253],
        priority=first.priority,
        created=min(came, made + ROUNDING, started or inf),
        started=started,
        max_runtime=first.max_runtime,
    )
    for shape, count in Counter(ask.shape for ask in asks).most_common(MAX_POD_SETS):
        run.pod_sets.append(_pod_set(count, shape.charges, shape.spec.constraints))
    return run


def _describe(app: Application, spec: workloads_pb2.Workload) -> pb.JobRun:
    run = pb.JobRun(
        name=f"{spec.namespace}/{spec.owner_name or spec.name}",
        queue=spec.admission.cluster_queue or spec.cluster_queue,
        local_queue=spec.local_queue,
        user=app.user[:253],
        priority=spec.priority,
        created=spec.queue_time,
        max_runtime=spec.max_runtime,
        gang=True,
    )
    given = {each.name: each.count for each in spec.admission.pod_sets}
    for each in spec.pod_sets:
        requests = amounts_of({**each.requests, **each.excluded_requests})
        rules = each.constraints.SerializeToString()
        run.pod_sets.append(_pod_set(given.get(each.name, each.count), requests, rules))
        if each.HasField("topology"):
            run.pod_sets[-1].topology.CopyFrom(each.topology)
    return run


def _pod_set(count: int, requests: Iterable[tuple[str, float]], constraints: bytes) -> pb.JobPods:
    amounts = {name: amount for name, amount in requests if name != "pods"}
    return pb.JobPods(count=count, requests=amounts, constraints=_node_rules(constraints))


@lru_cache(maxsize=1024)
def _node_rules(constraints: bytes) -> Constraints | None:
    """The other rules are about pods and volumes, which a replay does not have."""
    every = Constraints.FromString(constraints)
    rules = Constraints(node_selector=every.node_selector, tolerations=every.tolerations)
    if every.HasField("node_affinity"):
        rules.node_affinity.CopyFrom(every.node_affinity)
    return rules if 0 < rules.ByteSize() <= MAX_RULE_BYTES else None
