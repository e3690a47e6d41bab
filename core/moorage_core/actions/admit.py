"""The ways in which a Workload could be admitted: by flavors, and with fewer pods."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from math import inf

from msgspec.structs import replace

from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.reservation import Reservation
from moorage_core.cluster.transaction import Transaction
from moorage_core.jobs.job import MAX_MEMBERS
from moorage_core.jobs.jobs import Jobs
from moorage_core.jobs.workload import Workload
from moorage_core.model import Ask, Blocker, WaitReason
from moorage_core.model.blocker import BEHIND
from moorage_core.placement.fit import fit
from moorage_core.placement.nominations import is_giving_up
from moorage_core.placement.request import Request, request_for
from moorage_core.placement.reserved_quota import charge_nominations, suppose_quota_at
from moorage_core.placement.room import too_few_slots
from moorage_core.placement.timeline import Timeline
from moorage_core.quota.kueue.assignment import Assignment, Choice, FlavorAssigner, Mode, blocker_of
from moorage_core.quota.kueue.queues import ClusterQueues
from moorage_core.quota.kueue.victims import kept_from_borrowers

ASSIGNMENTS_TRIED = 32


class Admit:
    def __init__(
        self, cluster: Cluster, queues: ClusterQueues, timeline: Timeline, jobs: Jobs
    ) -> None:
        self._cluster, self._queues, self._timeline, self._jobs = cluster, queues, timeline, jobs

    def choices(self, tx: Transaction, workload: Workload) -> Iterator[Iterable[Request]] | Blocker:
        """In rounds, each of which may end in preemption; or why none is worth a try."""
        if blocker := self._queues.obstacle(workload.account.node):
            return blocker
        if self._timeline.is_behind_head(workload.app):
            return BEHIND

        def has_quota(counts: list[int]) -> bool:
            return self._request(tx, workload, counts).mode >= Mode.PREEMPT

        counts = list(workload.counts().values())
        first = self._request(tx, workload, counts)
        if first.mode < Mode.PREEMPT and (fewer := _fewer(workload, counts, has_quota)):
            counts, first = fewer, self._request(tx, workload, fewer)
        if first.mode < Mode.PREEMPT:
            if first.refusal and (workload.may_shrink or len(counts) > 1):
                # Freed quota may still admit a part, or give an earlier pod set another flavor.
                first.refusal = replace(first.refusal, source=workload.account.node.root.queue)
            return iter([[first]])
        if workload.needs_room and sum(counts) > MAX_MEMBERS:
            detail = f"room can be held for at most {MAX_MEMBERS} pods"
            return Blocker(WaitReason.NO_NODE, None, detail=detail)
        if first.refusal is None and self._queues.settings.block_admission and self._jobs.not_ready:
            detail = "the pods of an admitted Workload are not ready yet"
            return Blocker(WaitReason.PODS_READY, self._jobs, detail=detail)
        return self._rounds(tx, workload, counts, first)

    def without_victims(self, tx: Transaction, workload: Workload) -> Request:
        """What it would ask for if there were room."""

        def asking(counts: list[int]) -> Request:
            return self._request(tx, workload, counts, may_preempt=False)

        whole = asking(counts := list(workload.counts().values()))
        fewer = whole.refusal and _fewer(workload, counts, lambda n: not asking(n).refusal)
        return asking(fewer) if fewer else whole

    def once_freed(self, workload: Workload) -> list[Request]:
        """What it would ask for if all that has declared a limit had ended."""
        times = self._cluster.queues.ends.times()
        with Transaction(self._cluster) as tx:
            suppose_quota_at(tx, workload.app.queue, float(times.max(initial=0)), ())
            counts = list(workload.counts().values())
            first = self._request(tx, workload, counts, may_preempt=False)
            requests = [first, *self._other_flavors(tx, workload, counts, first)]
        return [each for each in requests if each.refusal is None and each.count <= MAX_MEMBERS]

    def keep_own_quota(self, workload: Workload, request: Request) -> bool:
        """A strict head that cannot take its quota back keeps more borrowers from coming."""
        app = workload.app
        if request.mode is not Mode.NO_VICTIMS:
            return False
        quota = kept_from_borrowers(workload.account.node, request.quota, request.borrowing)
        own = self._timeline.of.get(app)
        if quota and not (own and own.nominated and own.quota == quota):
            claim = Reservation(app, app, [], inf, inf, quota, request.priority, request.borrowing)
            claim.nominated = claim.is_head = True
            self._timeline.add(claim)
        return bool(quota)

    def _rounds(
        self, tx: Transaction, workload: Workload, counts: list[int], first: Request
    ) -> Iterator[Iterable[Request]]:
        others = self._other_flavors(tx, workload, counts, first)
        if first.refusal is None:
            yield chain([first], others)
        else:  # the queue would sooner preempt than take another flavor
            yield [first]
            yield others

        def fitting(counts: list[int]) -> Request | None:
            first = self._request(tx, workload, counts, may_preempt=False)
            for request in chain([first], self._other_flavors(tx, workload, counts, first)):
                with tx.trying():
                    if isinstance(fit(tx, self._timeline, request), list):
                        return request
            return None

        if fewer := _fewer(workload, counts, lambda counts: bool(fitting(counts))):
            yield filter(None, [fitting(fewer)])

    def _other_flavors(
        self, tx: Transaction, workload: Workload, counts: list[int], first: Request
    ) -> Iterator[Request]:
        """Each gives up one flavor of an earlier one that did not do."""
        if all(len(group.flavors) < 2 for group in workload.account.node.groups):
            return
        seen = {frozenset[Choice]()}
        failed, nodes = deque([(frozenset[Choice](), first)]), self._cluster.nodes
        while failed:
            skipped, earlier = failed.popleft()
            assert earlier.assignment is not None
            culprit = too_few_slots(nodes, nodes.free.column, earlier.pod_sets)
            for each in earlier.assignment.pod_sets:
                for flavor in sorted(set(each.flavors.values())):
                    more = skipped | {(each.name, flavor)}
                    if more in seen or (culprit and not _is_like(earlier, each.name, culprit[0])):
                        continue
                    if len(seen) == ASSIGNMENTS_TRIED:
                        return
                    seen.add(more)
                    request = self._request(tx, workload, counts, more, first.may_preempt)
                    if request.mode >= Mode.PREEMPT:
                        failed.append((more, request))
                        yield request

    def _request(
        self,
        tx: Transaction,
        workload: Workload,
        counts: list[int],
        skipped: frozenset[Choice] = frozenset(),
        may_preempt: bool = True,
    ) -> Request:
        """With the best flavors, once the preemptors ahead of it have what they wait for."""
        assigner = FlavorAssigner(tx, workload.account, self._queues, may_preempt)
        request = _asking(workload, assigner.assign(workload.spec.pod_sets, counts, skipped))
        start = tx.checkpoint()
        if not self._waits_anyway(request):
            charge_nominations(tx, self._timeline, request)
        if tx.checkpoint() > start:
            assignment = assigner.assign(workload.spec.pod_sets, counts, skipped)
            if assignment != request.assignment:
                request = _asking(workload, assignment)
            if request.refusal:
                request.refusal = replace(request.refusal, reserved=True)
            tx.rollback(start)
        request.may_preempt = may_preempt
        return request

    def _waits_anyway(self, request: Request) -> bool:
        """Whatever the other preemptors take and free."""
        if request.mode < Mode.PREEMPT:
            return request.borrowing > 0 and not request.app.queue.ledger.leaving
        own = self._timeline.of.get(request.owner)
        if not (request.refusal and own and len(own.placements) == request.count):
            return False
        return any(map(is_giving_up, own.victims))  # it keeps its plan


def _asking(workload: Workload, assignment: Assignment) -> Request:
    app, wants_room = workload.app, workload.needs_room and assignment.mode >= Mode.PREEMPT
    wants_room = wants_room and not workload.is_checked_on(assignment.pod_sets)
    templates = workload.templates(assignment.pod_sets) if wants_room else ()
    request = request_for(app, app, [workload.first_request(t) for t in templates if t.count])
    request.assignment, request.priority = assignment, workload.priority
    request.quota, request.short = assignment.usage, assignment.short
    request.borrowing = assignment.borrowing
    if assignment.mode is not Mode.FIT:
        request.refusal = blocker_of(assignment, workload.account)
    return request


def _is_like(request: Request, pod_set: str, culprit: Ask) -> bool:
    """Counting takes pod sets with the same requests and constraints together."""
    samples = (each.sample for each in request.pod_sets if each.sample.pod_set == pod_set)
    return any(ask.shape.requests == culprit.shape.requests for ask in samples)


def _fewer(
    workload: Workload, counts: list[int], enough: Callable[[list[int]], bool]
) -> list[int] | None:
    """The largest counts below these, cut in proportion, that are `enough`."""
    floors = (each.min_count or each.count for each in workload.spec.pod_sets)
    slack = [max(count - floor, 0) for count, floor in zip(counts, floors, strict=True)]
    total = sum(slack)

    def cut(step: int) -> list[int]:
        return [n - spare * step // total for n, spare in zip(counts, slack, strict=True)]

    step = bisect_left(range(total + 1), True, lo=1, key=lambda step: enough(cut(step)))
    return cut(step) if step <= total else None
