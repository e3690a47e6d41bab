"""A lane was refused: which other lanes the refusal holds for, and what requeues them."""

from collections.abc import Hashable, Iterator
from functools import partial

from moorage_core.cluster.cluster import Cluster
from moorage_core.jobs.gang import Gang
from moorage_core.jobs.workload import Workload
from moorage_core.model import Ask, Blocker, WaitReason
from moorage_core.pending.lanes import STRICT_FIFO, Branch, JobLane, Lane, PodLane, lane_of
from moorage_core.pending.pending import Pending
from moorage_core.pending.topics import RoomFor
from moorage_core.pending.wait import Wait
from moorage_core.pending.waiting_for import Needs
from moorage_core.placement.request import Request
from moorage_core.placement.reserved_room import most_room, unnominated
from moorage_core.placement.room import could_ever_fit, slots_for, too_few_slots
from moorage_core.placement.timeline import Timeline
from moorage_core.quota.kueue.policy import KueuePolicy

_OWN_LIMITS = (WaitReason.APPLICATION_LIMIT, WaitReason.USER_LIMIT)
_OWN_REASONS = (WaitReason.INACTIVE, WaitReason.GANG)


class Unschedulable:
    def __init__(
        self, cluster: Cluster, kueue: KueuePolicy, timeline: Timeline, pending: Pending
    ) -> None:
        self._kueue, self._needs = kueue, Needs(cluster, kueue, timeline)
        self._nodes, self._filters, self._timeline = cluster.nodes, cluster.filters, timeline
        self._pending, self._order, self._reporter = pending, pending.order, pending.reporter

    def mark(self, lane: Lane, wait: Wait) -> None:
        blocker, reserved = wait.blocker, lane.owner in self._timeline.of
        topics = list(self._topics(lane, wait))
        labelled = any(each.labels is not None for each in topics)
        sources = [*wait.sources, *[lane.owner] * reserved]
        sources += [self._timeline] if labelled and self._timeline.filtered else []
        if isinstance(lane, PodLane):
            lane = self._lane_for(lane, labelled)
        else:
            assert isinstance(lane, JobLane)
            self._start_timeout(lane, wait)
            self._reporter.fresh.append(lane.job)
        self._order.regroup(lane, self._group(lane, wait, reserved, labelled))
        least = self._needs.least_quota(lane, wait)
        needs, others = self._needs.unmet(lane, wait, least, () if labelled else topics)
        sources += [*others, *topics * labelled]
        if blocker.reason in _OWN_LIMITS and not blocker.resource:
            self._order.until_started(lane)
        bucket = lane.bucket
        assert bucket is not None
        if needs or lane.home is STRICT_FIFO:  # when the head goes, the next has its turn
            sources.append(lane)
        bucket.note = wait.preemption
        bucket.least = partial(self._kueue.least_taken, lane.app, least) if least else None
        self._order.mark_unschedulable(bucket, blocker, sources, needs)
        self._reporter.marked(bucket)
        if lane.home is STRICT_FIFO:
            self._end_reservations_behind(lane, bucket)
        elif lane.queue.settings.wait_policy == "strict" and not lane.urgent:
            self._hold_back_queue(lane, bucket, wait, reserved)

    def _topics(self, lane: Lane, wait: Wait) -> Iterator[RoomFor]:
        samples = [each.sample for request in wait.cramped for each in request.pod_sets]
        job = lane.job if isinstance(lane, JobLane) else None
        if has_spare := bool(samples and job and job.has_spare_pods()):
            samples += {ask.shape: ask for ask in lane.waiting()}.values()
        is_whole = not (
            has_spare or wait.may_plan or (isinstance(job, Workload) and job.may_shrink)
        )
        for ask in samples:
            yield RoomFor(
                ask.shape, ask.labels if self._labels_matter(ask, wait, is_whole) else None
            )

    def _labels_matter(self, ask: Ask, wait: Wait, is_whole: bool) -> bool:
        """Not if it lacks the resources anyway, and has no victims that a filter could choose."""
        rules, reserved = ask.shape.rules, self._timeline.filtered
        about_pods = rules.is_about_pods or bool(self._filters.repelled(ask.labels))
        about_pods |= any(shape.rules.is_about_pods for each in reserved for shape in each.shapes)
        if about_pods and wait.requests[0].may_preempt:
            return True
        if not (about_pods or rules.is_dynamic):
            return False
        if is_whole:  # no less than what it has asked for is of any use
            return any(map(self._has_slots, wait.cramped))
        return bool(slots_for(self._nodes, self._nodes.free.column, ask).any())

    def _has_slots(self, request: Request) -> bool:
        room = most_room(self._timeline, request)
        return too_few_slots(self._nodes, room.column, request.pod_sets) is None

    def _lane_for(self, lane: PodLane, labelled: bool) -> PodLane:
        """A pod leaves its lane if the pods behind it could fare better."""
        ask, own = lane.head(), self._timeline.of.get(lane.head())
        apart, urgent = (ask, own.nominated) if own else (ask.labels, lane.urgent)
        if not (own or labelled) or (lane.apart, lane.urgent) == (apart, urgent):
            return lane
        moved = self._pending.enqueue(ask, apart, urgent)
        moved.searches = moved.searches or lane.searches
        return moved

    def _group(self, lane: Lane, wait: Wait, reserved: bool, labelled: bool) -> Hashable:
        blocker = wait.blocker
        if lane.home is STRICT_FIFO:
            return STRICT_FIFO
        if reserved or blocker.reason in _OWN_REASONS or (labelled and isinstance(lane, JobLane)):
            return lane
        likeness = self._likeness(lane, wait)
        if blocker.reason in _OWN_LIMITS:  # gather all behind this limit, so that one try serves
            return blocker.source, likeness if blocker.resource else None
        if self._timeline.has_dates and wait.requests and self._could_borrow(wait):
            wait.apart.append(wait.requests[0].runtime)
            wait.by_runtime = True
        if wait.requests and (closed := self._timeline.closed_to(wait.requests[0])):
            wait.apart.append(closed)  # a like job with a shorter limit has more nodes
        return (likeness, *wait.apart) if wait.apart else likeness

    def _likeness(self, lane: Lane, wait: Wait) -> Hashable:
        job = lane.job if isinstance(lane, JobLane) else None
        if not isinstance(job, Gang) or job.spec.timeout or len(wait.requests) != 1:
            return lane.home
        [request] = wait.requests
        asked = [each.topology for each in request.pod_sets if each.topology]
        if any(each.earlier or each.anchor or not each.is_whole for each in asked):
            return lane.home
        sets = tuple(
            (each.sample.shape, each.count, t and (t.layout, asked.index(t)))
            for each, t in ((each, each.topology) for each in request.pod_sets)
        )
        return sets, request.priority, request.may_preempt

    def _could_borrow(self, wait: Wait) -> bool:
        """Whether a like job with a shorter limit might be lent reserved room or quota."""
        timeline = self._timeline
        reserved = timeline in wait.sources or any(each.reserved for each in wait.short_of_quota)
        return reserved or any(
            too_few_slots(self._nodes, unnominated(timeline, each).column, each.pod_sets) is None
            for each in wait.cramped
        )

    def _start_timeout(self, lane: JobLane, wait: Wait) -> None:
        job, nodes = lane.job, self._nodes
        if isinstance(job, Gang) and job.spec.timeout and wait.blocker.reason is WaitReason.NO_NODE:
            closed = self._timeline.closed_to(wait.requests[0])
            room = unnominated(self._timeline, wait.requests[0]).without(closed)
            samples = (each.sample for each in wait.requests[0].pod_sets)
            if any(slots_for(nodes, room.column, ask).any() for ask in samples):
                job.start_timeout()
        elif isinstance(job, Gang) and wait.blocker.reason is WaitReason.QUEUE_HELD:
            job.stop_timeout()

    def _could_ever_start(self, wait: Wait) -> bool:
        if (blocker := wait.blocker).reason is WaitReason.NO_NODE:
            return any(could_ever_fit(self._nodes, each.pod_sets) for each in wait.cramped)
        return blocker.reason is WaitReason.QUOTA and blocker.requested <= blocker.limit

    def _hold_back_queue(self, lane: Lane, bucket: Branch, wait: Wait, reserved: bool) -> None:
        """In a strict queue nothing passes a blocked head, unless the head could never start."""
        if not ((reserved and not wait.nominated) or self._could_ever_start(wait)):
            return
        queue = lane.queue
        leaf = self._order.branch_of(queue)
        assert leaf is not None
        detail = f"queue {queue.path} is strict, and another application is first in it"
        behind = Blocker(WaitReason.RESERVED, bucket, queue.path, detail=detail)
        self._order.mark_unschedulable(leaf, behind, [bucket])
        self._reporter.marked(leaf)
        self._end_reservations_behind(lane, leaf)

    def _end_reservations_behind(self, head: Lane, branch: Branch) -> None:
        """Their owners get no turn, so they must keep nothing from the head."""
        timeline = self._timeline
        for each in (*timeline.backfilled, *filter(None, [timeline.heads.get(head.queue)])):
            owner = each.owner
            lane = lane_of(owner) if isinstance(owner, Ask) else self._order.job_lane(owner)
            in_leaf = lane and not lane.urgent and self._order.branch_of(lane.queue) is branch
            if lane and lane is not head and (in_leaf or lane.bucket is branch):
                timeline.drop(owner)
