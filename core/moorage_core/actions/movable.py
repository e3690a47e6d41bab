"""Whom consolidation may move, and what each would ask for when it comes back."""

from collections import Counter
from collections.abc import Collection, Iterable

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.cluster import gate
from moorage_core.cluster.transaction import Transaction
from moorage_core.filters.bits import from_indexes
from moorage_core.jobs.job import Job
from moorage_core.jobs.jobs import Jobs
from moorage_core.jobs.workload import Workload
from moorage_core.model import Amounts, Application, Ask, Queue, Shape
from moorage_core.model.decisions import EvictionCause
from moorage_core.model.resource import is_accelerator
from moorage_core.placement.request import (
    PodSetRequest,
    PodSetTopology,
    Request,
    draft,
    request_for,
)
from moorage_core.placement.reserved_room import room_for_preemptor
from moorage_core.placement.room import Room
from moorage_core.placement.timeline import Timeline
from moorage_core.quota.policy import Victim, VictimRule


class Movable(VictimRule):
    purpose = "to bring free GPUs together; room is kept for it elsewhere"
    eviction_cause = EvictionCause.MOVED
    moves = True

    def __init__(self, tx: Transaction, jobs: Jobs, timeline: Timeline, request: Request) -> None:
        self._tx, self._jobs, self._timeline, self._request = tx, jobs, timeline, request
        self._requests: dict[Ask, Request] = {}  # by the victim's first pod
        self._left_out: set[Ask] = set()
        self._roomy: dict[Amounts, int] = {}  # the nodes that have so much free
        self._places: dict[Shape, int] = {}

    def reaches(self, leaf: Queue, priority: int) -> bool:
        """A queue that takes no new work would not take it back."""
        request = self._request
        outranks = leaf.outranks(priority, request.app.queue, request.priority)
        is_closed = leaf.draining or leaf.stopped or leaf.settings.paused or leaf.spent
        return not (outranks or is_closed)

    def allows(self, ask: Ask) -> bool:
        if ask.hold or not ask.is_movable:
            return False
        requests, nodes = ask.shape.requests, self._tx.cluster.nodes
        if requests not in self._roomy:
            among = nodes.flags(nodes.filters.nodes.everyone)
            for name, amount in requests:
                among &= nodes.free.column(name) >= amount
            self._roomy[requests] = from_indexes(among.nonzero()[0], len(among))
        return _has_another(self._roomy[requests], ask)

    def permits(self, victim: Victim, lacking: Collection[str]) -> bool:
        asks, job = victim.asks, self._jobs.of.get(victim.app)
        if not asks or asks[0] in self._left_out or gate.refuses(victim.app):
            return False
        if victim.app.managed and not (job and victim.whole and self._restarts(job)):
            return False
        return all(map(self._has_a_place, asks)) and bool(self.request_of(victim))

    def accepts(self, victims: Iterable[Victim]) -> bool:
        """Unlike a preemption, a move is never worth breaking a disruption budget."""
        pods = (ask for victim in victims for ask in victim.asks)
        return not self._tx.cluster.budgets.breaking(pods, Counter())

    def tier(self, app: Application) -> tuple[int, ...]:
        return ()

    def seniority(self, victim: Victim) -> tuple[int, float]:
        """What started last loses the least work, whatever its priority."""
        return 0, min(ask.binding.bind_time for ask in victim.asks if ask.binding)

    def cause(self, app: Application) -> pb.PreemptionCause.ValueType:
        return pb.PREEMPTION_CAUSE_MOVED

    def leave_out(self, victim: Victim) -> None:
        self._left_out.add(victim.asks[0])

    def request_of(self, victim: Victim) -> Request:
        """`permits` asks first, while a Workload is still charged all of its quota."""
        first, app = victim.asks[0], victim.app
        if first not in self._requests:
            request = request_for(first, app, self._pod_sets(victim))
            if workload := self._jobs.workload_of(app):
                request.quota = dict(workload.account.usage)
            self._requests[first] = request
        return self._requests[first]

    def size(self, victim: Victim) -> float:
        requests = self.request_of(victim).requests
        return sum(amount for name, amount in requests.items() if is_accelerator(name))

    def room_for(self, request: Request) -> Room:
        """None that is set aside, except for the job that is about to need it no more."""
        others = [r for r in self._timeline.backfilled if r.owner is not self._request.owner]
        room, now = room_for_preemptor(self._timeline, request, others), self._tx.cluster.clock.now
        # It starts again, so it has all of its run-time limit before it.
        return room.without(self._timeline.windows.between(now, now + request.runtime))

    def _restarts(self, job: Job) -> bool:
        """It is whole, and nothing but room and quota decides whether it starts again."""
        if job.app is self._request.app or job.app in self._timeline.of:
            return False
        if isinstance(job, Workload) and (
            job.spec.blocked or not job.admission or job.is_checked_on(job.admission.pod_sets)
        ):
            return False
        return not any(
            each.needed or each.terminating or (each.ranks and each.ranks.finished)
            for each in job.sets.values()
        )

    def _has_a_place(self, ask: Ask) -> bool:
        """Says "no" early, so that the search does not settle on a pod that fits nowhere else."""
        tx, shape = self._tx, ask.shape
        if shape not in self._places:
            with tx.trying():
                tx.remove(ask)
                self._places[shape] = tx.cluster.nodes.allowed(ask) & self._roomy[shape.requests]
        return _has_another(self._places[shape], ask)

    def _pod_sets(self, victim: Victim) -> list[PodSetRequest]:
        job, cluster = self._jobs.of.get(victim.app), self._tx.cluster
        topologies: dict[str, PodSetTopology] = {}
        pod_sets: dict[tuple[str, Shape], PodSetRequest] = {}
        for ask in victim.asks:
            shape = cluster.shapes.get(ask.shape.spec)  # as it was before it had its devices
            hold = draft(cluster, victim.app, ask.pod_set, shape, ask.labels)
            hold.priority, hold.rank, hold.max_runtime = ask.priority, ask.rank, ask.max_runtime
            each = pod_sets.setdefault((ask.pod_set, shape), PodSetRequest(hold, 0))
            each.count += 1
            each.pods.append(hold)
            if job and (ranks := job.set_of(ask).ranks):
                each.topology = topologies.setdefault(ask.pod_set, PodSetTopology(ranks.layout))
        return list(pod_sets.values())


def _has_another(nodes: int, ask: Ask) -> bool:
    """Than the one that it is on."""
    assert ask.binding is not None
    return nodes not in (0, 1 << ask.binding.node.index)
