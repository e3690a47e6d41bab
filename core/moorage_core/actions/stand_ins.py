"""Tells the client which waiting jobs an autoscaler should see: those that fit quota together.

Each of a backlog fits its quota alone. So they are charged one after another in a transaction, as
if there were room, and those that still fit are shown. This happens a little after something has
changed, and only while a job lacks room.
"""

from collections import deque
from collections.abc import Iterator
from heapq import heappop, merge
from zlib import crc32

from moorage_api.quantity import rounded_up
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_core.actions.admit import Admit
from moorage_core.actions.namespace_quotas import Allowance, Quotas, put_quota
from moorage_core.cluster import gate
from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.transaction import Transaction
from moorage_core.jobs.job import HOLD_SECONDS, Job
from moorage_core.jobs.jobs import Jobs
from moorage_core.jobs.workload import Workload
from moorage_core.model import Application, Queue, Shape, WaitReason, decisions
from moorage_core.pending.lanes import Branch, JobLane, Lane, age
from moorage_core.pending.pending import Pending
from moorage_core.pending.wait import Wait
from moorage_core.placement.request import PodSetRequest

PAUSE_SECONDS = 1.0
"""From a change to the review, and longer after one that had much to do."""
JOBS_TRIED = 500
TURN_SECONDS = HOLD_SECONDS
"""No node may be on sale for a job. After so long it lets the others be shown first."""
_RETRY_SECONDS, _RETRIES = 0.05, 100

_DOMAIN_LABEL = "moorage.io/domain"


class StandIns:
    def __init__(self, cluster: Cluster, jobs: Jobs, pending: Pending, admit: Admit) -> None:
        self._cluster, self._clock = cluster, cluster.clock
        self._jobs, self._pending, self._admit = jobs, pending, admit
        self._most: int | None = None
        self._quotas: Quotas = {}
        self._buckets: dict[Branch, None] = {}  # those whose jobs lack only room
        self._shown: dict[Application, tuple[pb.StandInJob, float]] = {}  # and since when
        self._passed: dict[Application, None] = {}  # they have had a turn; the earliest first
        self._told_all, self._pause = False, PAUSE_SECONDS
        pending.on_withdrawal = self._withdrawn

    def configure(self, most: int | None) -> None:
        self._most, self._told_all = most, False
        self._pending.reporter.within_quota = {} if most else None
        self._outdated()

    def put_quota(self, quota: pb.NamespaceQuota) -> None:
        put_quota(self._quotas, quota)
        if self._buckets:
            self._outdated()

    def follow(self, lane: Lane, wait: Wait) -> None:
        """The lane has just been marked unschedulable, and its bucket with it."""
        if not (self._most and isinstance(lane, JobLane) and lane.parent):
            return
        if wait.cramped and not (wait.nominated or wait.blocker.reason is WaitReason.BUDGET):
            self._buckets[lane.parent] = None
        elif lane.parent in self._buckets:
            del self._buckets[lane.parent]
        if self._buckets or self._shown:
            self._outdated()

    def _withdrawn(self, app: Application) -> None:
        """At once: beside the job's own pods, its stand-ins would buy its nodes again."""
        self._passed.pop(app, None)
        if self._shown.pop(app, None):
            self._emit(pb.StandIns(jobs=[pb.StandInJob(application=app.id)]))
            self._outdated()

    def _outdated(self) -> None:
        self._pending.on_change = None
        if self._most is not None and self._clock.due(self) is None:
            self._clock.set(self, self._clock.now + self._pause, self._review)

    def _review(self, retries: int = _RETRIES) -> None:
        now, order = self._clock.now, self._pending.order
        if isinstance(order.first(), JobLane) and retries:  # it is between two buckets
            self._clock.set(self, now + _RETRY_SECONDS, lambda: self._review(retries - 1))
            return
        for app, (job, since) in self._shown.items():
            if now >= since + TURN_SECONDS:
                self._passed.pop(app, None)
                self._passed[app], self._shown[app] = None, (job, now)
        self._buckets = {each: None for each in self._buckets if each.members}
        with Transaction(self._cluster) as tx:
            allowance = Allowance(self._quotas if self._buckets else {}, self._jobs.of.values())
            choice = _Choice(tx, self._admit, allowance, self._most or 0)
            choice.among(self._buckets, self._passed)
        self._tell(choice.jobs)
        self._retell_pods(choice.charged)
        self._pause = PAUSE_SECONDS * (1 + choice.tried // 100 + choice.seen // 10_000)
        self._pending.on_change = self._outdated if self._buckets else None
        if self._shown and choice.left_out:
            first = min(since for _, since in self._shown.values())
            self._clock.set((self, StandIns), first + TURN_SECONDS, self._outdated)
        else:
            self._clock.cancel((self, StandIns))

    def _tell(self, jobs: dict[Application, pb.StandInJob]) -> None:
        before, now = self._shown, self._clock.now
        self._shown = {app: (job, before.get(app, (job, now))[1]) for app, job in jobs.items()}
        news = [pb.StandInJob(application=app.id) for app in before if app not in jobs]
        for app, job in jobs.items():
            if not (self._told_all and app in before and before[app][0] == job):
                news.append(job)
        if news or not self._told_all:
            self._emit(pb.StandIns(jobs=news, complete=not self._told_all))
        self._told_all = True

    def _retell_pods(self, charged: dict[Job, None]) -> None:
        reporter = self._pending.reporter
        if (before := reporter.within_quota) is not None:
            reporter.within_quota = charged
            for job in before | charged:
                reporter.fresh.extend(() if job in before and job in charged else job.kept)

    def _emit(self, message: pb.StandIns) -> None:
        self._cluster.emit(decisions.StandIns(self._cluster.name, message))


class _Choice:
    """One review. Queues take turns, and each offers its jobs in its own order."""

    def __init__(self, tx: Transaction, admit: Admit, allowance: Allowance, most: int) -> None:
        self._tx, self._admit = tx, admit
        self._allowance, self._pods_left = allowance, most
        # A bucket's jobs are alike, so a refusal holds for all of them, or all in one namespace.
        self._closed: set[tuple[Branch | None, str | None]] = set()
        self.charged: dict[Job, None] = {}
        self.jobs: dict[Application, pb.StandInJob] = {}
        self.tried, self.seen, self.left_out = 0, 0, False

    def among(self, buckets: dict[Branch, None], last: dict[Application, None]) -> None:
        by_queue: dict[Queue, list[Iterator[JobLane]]] = {}
        for bucket in buckets:
            by_queue.setdefault(next(bucket.lanes()).queue, []).append(self._lanes(bucket))
        turns = deque(merge(*each, key=lambda lane: lane.rank()) for each in by_queue.values())
        deferred: dict[Application, JobLane] = {}
        while turns and self.tried < JOBS_TRIED:
            if (lane := next(queue := turns.popleft(), None)) is None:
                continue
            turns.append(queue)
            self.seen += 1
            if lane.app in last:
                deferred[lane.app] = lane
            else:
                self._try(lane)
        self.left_out |= bool(turns)
        for app in last:
            if app in deferred and self.tried < JOBS_TRIED:
                self._try(deferred[app])

    def _lanes(self, bucket: Branch) -> Iterator[JobLane]:
        heap = bucket.heap.copy()
        while heap and (bucket, None) not in self._closed:
            item = heappop(heap)
            if isinstance(lane := item[1], JobLane) and lane.slot is item:
                yield lane

    def _try(self, lane: JobLane) -> None:
        job, app, bucket = lane.job, lane.app, lane.parent
        namespace = app.tags.get("namespace", "")
        if {(bucket, None), (bucket, namespace)} & self._closed or gate.refuses(app):
            return
        self.tried += 1
        if isinstance(job, Workload) and job.admission is None:
            request = self._admit.without_victims(self._tx, job)
        else:
            request = job.request(lambda pods: sorted(pods, key=age))
        absent = [each for each in request.pod_sets if each.sample.hold]
        count = sum(each.count for each in absent)
        members = [
            (
                each.sample.labels.namespace,
                each.sample.pod_set,
                each.sample.shape.spec.requests,
                each.count,
            )
            for each in absent
        ]
        if blocker := request.refusal or app.account.refuses(request.quota.items()):
            self._close(bucket, namespace if blocker.reason is WaitReason.USER_LIMIT else None)
        elif count > self._pods_left or not all(_can_be_shown(s.sample.shape) for s in absent):
            self._close(bucket, None)  # a part of a job would buy nodes that it cannot start on
        elif not self._allowance.take(job, members):
            self._close(bucket, namespace)
        else:
            self._tx.charge(app.account, request.quota.items())
            self.charged[job] = None
            self._pods_left -= count
            if absent:
                pod_sets = [_pod_set(lane, each) for each in absent]
                name = f"{app.kind} {app.name}" if app.name else app.id
                self.jobs[app] = pb.StandInJob(application=app.id, name=name, pod_sets=pod_sets)

    def _close(self, bucket: Branch | None, namespace: str | None) -> None:
        self._closed.add((bucket, namespace))
        self.left_out = True


def _can_be_shown(shape: Shape) -> bool:
    """A stand-in has no claims, so it would buy a node without the devices."""
    requests = (each for claim in shape.rules.device_claims for each in claim.spec.requests)
    return not shape.rules.unsupported and all(each.resource for each in requests)


def _pod_set(lane: JobLane, members: PodSetRequest) -> pb.StandInSet:
    sample, job = members.sample, lane.job
    declared = job.spec.pod_sets if isinstance(job, Workload) else ()
    priorities = (each.pod_priority for each in declared if each.name == sample.pod_set)
    message = pb.StandInSet(
        name=sample.pod_set,
        count=members.count,
        requests=rounded_up(dict(sample.shape.spec.requests)),
        namespace=sample.labels.namespace,
        labels=sample.labels.values,
        priority=next(priorities, job.priority),
    )
    message.constraints.MergeFromString(sample.shape.spec.constraints)
    if members.topology and (layout := members.topology.layout).required:
        # Autoscalers know no Topology, but they do keep pods together that are affine.
        name = str(crc32(f"{job.app.id}/{layout.group or sample.pod_set}".encode()))
        message.labels[_DOMAIN_LABEL] = name
        term = message.constraints.pod_affinity.add(namespaces=[message.namespace])
        term.topology_key = layout.levels[layout.required - 1]
        term.selector.requirements.add(key=_DOMAIN_LABEL, operator="In", values=[name])
    return message
