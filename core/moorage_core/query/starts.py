"""Estimated starts. The engine forecasts pods and gangs; a Workload needs its quota played too."""

from collections.abc import Iterable
from heapq import heapify, heappop, heappush, nsmallest
from operator import attrgetter

from moorage_api.v1 import workloads_pb2 as pb
from moorage_api.v1.query_pb2 import StartEstimate
from moorage_core.engine import estimates
from moorage_core.engine.admission.room import Need
from moorage_core.engine.admission.workload import Workload
from moorage_core.engine.planning import could_ever_fit
from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Application, Ask, Queue
from moorage_core.pending.lanes import PodLane, age
from moorage_core.query.workloads import unadmitted
from moorage_core.quota.kueue.assignment import Assignment, FlavorAssigner, Mode
from moorage_core.quota.kueue.queues import ClusterQueue, subtree
from moorage_core.quota.kueue.tree import QuotaNode, Usage
from moorage_core.quota.kueue.victims import Preemptor

PODS_PLAYED = 5_000
_FORESEEABLE = (
    pb.WORKLOAD_WAIT_REASON_QUOTA,
    pb.WORKLOAD_WAIT_REASON_ROOM,
    pb.WORKLOAD_WAIT_REASON_ORDER,
)


class Starts:
    """For the applications of one answer. Each forecast is made once, however the engine moves."""

    def __init__(self, apps: Iterable[tuple[Scheduler, Application]], now: float) -> None:
        self._now = now
        self._times = {app: estimates.estimate(s, app) for s, app in apps}
        self._played: set[QuotaNode] = set()

    def of(self, s: Scheduler, app: Application) -> StartEstimate:
        workload = unadmitted(s, app)
        if workload and (root := workload.queue.root) not in self._played:
            self._played.add(root)
            self._times |= _CohortForecast(s, root).admissions()
        time = self._times.get(app)
        return StartEstimate(known=True, time=max(time, self._now)) if time else StartEstimate()


def start_of(s: Scheduler, app: Application, now: float) -> StartEstimate:
    return Starts([(s, app)], now).of(s, app)


def start_of_pod(s: Scheduler, app: Application, ask: Ask, now: float) -> StartEstimate:
    """Unless it starts with a gang, a pod may come long after its application's next, or never."""
    start = start_of(s, app, now)
    if not start.known or not isinstance(ask.lane, PodLane):
        return start
    time = _PodForecast(s, ask, ask.lane).start()
    return StartEstimate(known=True, time=max(time, start.time)) if time else StartEstimate()


class _PodForecast(estimates.Forecast):
    """The engine's forecast, up to one pod."""

    def __init__(self, s: Scheduler, ask: Ask, lane: PodLane) -> None:
        super().__init__(s)
        self._ask, self._lane = ask, lane
        self._start: float | None = None

    def start(self) -> float | None:
        self.starts()
        return self._start

    def _play_until_it_starts(self, queue: Queue, members: list[Ask]) -> bool:
        play = super()._play_until_it_starts
        if members[0].lane is not self._lane:
            return play(queue, members)
        line = nsmallest(estimates.JOBS_AHEAD, self._lane.waiting(), key=age)
        if self._ask in line and all(play(queue, [a]) for a in line[: line.index(self._ask) + 1]):
            self._start = self._time
        return False  # what comes after it does not matter


class _CohortForecast(estimates.Forecast):
    """Plays the Workloads that share quota, in order. Other cohorts' waiting jobs are left out."""

    def __init__(self, s: Scheduler, root: QuotaNode) -> None:
        super().__init__(s)
        s.admission.queues.settle()
        queues = [each for each in subtree(root) if isinstance(each, ClusterQueue)]
        self._workloads = [workload for queue in queues for workload in queue.workloads]
        self._usage = Usage()
        self._releases = [
            (each.admitted_time + each.app.max_runtime, each.app.serial, each.queue, each.usage)
            for each in self._workloads
            if each.admission and each.app.max_runtime
        ]
        heapify(self._releases)

    def admissions(self) -> dict[Application, float]:
        waiting = (w for w in self._workloads if w.told and w.told.reason in _FORESEEABLE)
        starts: dict[Application, float] = {}
        pods = 0
        for workload in nsmallest(estimates.JOBS_AHEAD, waiting, key=attrgetter("order")):
            pods += sum(workload.counts())
            assignment = self._await_quota(workload) if pods <= PODS_PLAYED else None
            has_room = assignment and self._await_room(workload, assignment)
            if assignment is None or has_room is False:
                break
            if has_room:
                self._admit(workload, assignment)
                # If nothing had to end first, it waits for something that has no date.
                if self._time > self._s.now:
                    starts[workload.app] = self._time
        return starts

    def _await_quota(self, workload: Workload) -> Assignment | None:
        asking = Preemptor(workload, workload.queue, self._usage, spared=lambda _: True)
        while True:
            while self._releases and self._releases[0][0] <= self._time:
                self._usage.remove(*heappop(self._releases)[2:])
            assigner = FlavorAssigner(asking, self._s.admission.queues.flavors)
            assignment = assigner.assign(workload.spec.pod_sets, workload.counts(), ())
            if assignment.mode is Mode.FIT:
                return assignment
            if not self._releases:
                return None
            self._time = self._releases[0][0]

    def _await_room(self, workload: Workload, assignment: Assignment) -> bool | None:
        """None if the nodes are too small for it, so that it holds up nobody."""
        if workload.queue.spec.quota_only:
            return True
        need = Need(self._s, workload, assignment.pod_sets, self._s.admission.queues.flavors)
        try:
            members = [sample for sample, count in need.counts.items() for _ in range(count)]
            if not could_ever_fit(self._s, members):
                return None
            return self._play_until_it_starts(workload.app.queue, members)
        finally:
            need.close()

    def _admit(self, workload: Workload, assignment: Assignment) -> None:
        self._usage.add(workload.queue, assignment.usage)
        if limit := workload.app.max_runtime:
            release = (self._time + limit, workload.app.serial, workload.queue, assignment.usage)
            heappush(self._releases, release)
