"""From a refusal to the needs that could lift it.

A need takes the place of the sources that would requeue the work, but only if it is unmet now.
Otherwise something else is in the way, and the work is tried again whenever a source changes.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from math import inf

from moorage_core.cluster.cluster import Cluster
from moorage_core.jobs.gang import Gang
from moorage_core.jobs.job import MAX_MEMBERS, Job
from moorage_core.jobs.workload import Workload
from moorage_core.model import Queue, ShapeSpec, split_key
from moorage_core.pending.lanes import STRICT_FIFO, JobLane, Lane, PodLane
from moorage_core.pending.needs import BelowMax, Room, UnreservedRoom
from moorage_core.pending.quota_needs import Quota, UnusedQuota
from moorage_core.pending.topics import RoomFor
from moorage_core.pending.wait import Hope, Wait
from moorage_core.pending.waitlist import Need
from moorage_core.placement.kinds import kinds_of
from moorage_core.placement.timeline import Timeline
from moorage_core.quota.kueue.assignment import Mode
from moorage_core.quota.kueue.headroom import Least, least_of
from moorage_core.quota.kueue.policy import KueuePolicy


@dataclass(slots=True, eq=False)
class Needs:
    _cluster: Cluster
    _kueue: KueuePolicy
    _timeline: Timeline

    def least_quota(self, lane: Lane, wait: Wait) -> dict[str, Least]:
        """Empty unless it is a Workload that asks for admission."""
        workload = _unadmitted(lane)
        if workload is None or not wait.requests:
            return {}
        return least_of(self._kueue.queues, workload.account, workload.spec.pod_sets)

    def unmet(
        self, lane: Lane, wait: Wait, least: dict[str, Least], room: Sequence[Hashable]
    ) -> tuple[list[Need], list[Hashable]]:
        """And the sources that none stands in for. `room` has those that counting can replace."""
        hopes = [*wait.hopes, self._for_quota(lane, wait, least)]
        hopes += [(self._for_room(lane, wait), list(room))] if room else []
        # Nothing passes a strict head, so it is the only one of its queue to be tried anyway.
        is_strict = lane.home is STRICT_FIFO or lane.queue.settings.wait_policy == "strict"
        unmet: dict[Hashable, Need] = {}
        sources: list[Hashable] = []
        for needs, otherwise in hopes:
            if needs is None or is_strict or wait.may_plan or not _are_unmet(needs, unmet):
                sources += otherwise
            else:
                unmet |= {each.kind: each for each in needs}
        return list(unmet.values()), sources

    def _for_quota(self, lane: Lane, wait: Wait, least: dict[str, Least]) -> Hope:
        if wait.nominated and isinstance(lane, PodLane):
            return [], []  # each victim frees quota, and must not requeue every preemptor
        blockers, workload = wait.short_of_quota, _unadmitted(lane)
        sources = [each for b in blockers for each in (b.source, *[self._timeline] * b.reserved)]
        if not (workload and least):
            source = blockers[0].source if len(blockers) == 1 else None
            if isinstance(source, Queue) and not source.external and blockers[0].resource:
                return [BelowMax(source, blockers[0].resource, blockers[0].requested)], sources
            return None, sources
        root = workload.account.node.root.queue
        has_choice = any(len(each.keys) > 1 for each in least.values())
        tried_parts = workload.may_shrink and wait.requests[0].mode >= Mode.PREEMPT
        if tried_parts and not wait.nominated and (has_choice or not wait.cramped):
            anywhere = self._cluster.shapes.get(ShapeSpec(()))  # no request says where they failed
            return None, [*sources, root, RoomFor(anywhere, any_size=True)]
        if wait.cramped and not wait.nominated:  # the nodes of another flavor may have room
            if has_choice:
                sources.append(root)
                if len(workload.spec.pod_sets) > 1:
                    return None, sources
            lacking = _in_other_flavors(least, {key for r in wait.cramped for key in r.quota})
        else:
            named = {split_key(key)[1] for each in blockers for key, _ in each.wanted}
            can_be_freed = any(each.source for each in blockers)
            lacking = [{n: least[n] for n in least if n in named or not named}] * can_be_freed
        takes_no_victims = wait.nominated or wait.preempts_later
        kind, request = UnusedQuota if takes_no_victims else Quota, wait.requests[0]
        needs = (kind(self._timeline, self._kueue.headroom, request, each) for each in lacking)
        return [part for each in needs for part in each.split()], sources

    def _for_room(self, lane: Lane, wait: Wait) -> list[Need] | None:
        """Any way of starting will do, and each needs room for a kind of pod that lacks it."""
        job = lane.job if isinstance(lane, JobLane) else None
        if job and job.has_spare_pods():
            return None
        cluster, timeline, fewest = self._cluster, self._timeline, _fewest_that_matter(lane, job)
        needs, own = list[Need](), timeline.of.get(lane.owner)
        is_alone = lane.bucket is not None and list(islice(lane.bucket.members, 2)) == [lane]
        for request in wait.cramped:
            shortest = request.runtime if is_alone or wait.by_runtime else 0
            if not (kinds := kinds_of(cluster.nodes, request.pod_sets)):
                continue
            *others, last = (
                Room(cluster, timeline, request, each, min(each.count, fewest), shortest)
                for each in kinds
            )
            needs.append(next((each for each in others if each.refusal() is not None), last))
            # If its nodes simply drain, a slot elsewhere would bring its start nearer.
            if own and not (own.nominated or cluster.clock.now < own.start < inf):
                needs += (UnreservedRoom(cluster, each, 1) for each in kinds)
        return needs


def _are_unmet(needs: Sequence[Need], taken: Iterable[Hashable]) -> bool:
    """A bucket has only one row on each waitlist."""
    kinds = [*taken, *(each.kind for each in needs)]
    return len(set(kinds)) == len(kinds) and all(each.refusal() is not None for each in needs)


def _unadmitted(lane: Lane) -> Workload | None:
    job = lane.job if isinstance(lane, JobLane) else None
    return job if isinstance(job, Workload) and job.admission is None else None


def _in_other_flavors(least: dict[str, Least], tried: set[str]) -> list[dict[str, Least]]:
    """One for each group of resources."""
    groups: dict[tuple[str, ...], dict[str, Least]] = {}
    for name, (amount, keys) in least.items():
        if others := tuple(key for key in keys if key not in tried):
            flavors = tuple(split_key(key)[0] for key in keys)
            groups.setdefault(flavors, {})[name] = Least(amount, others)
    return list(groups.values())


def _fewest_that_matter(lane: Lane, job: Job | None) -> int:
    """Room for one starts a gang's timeout, and a Workload may be admitted in part."""
    if isinstance(job, Gang) and job.has_timeout_to_start:
        return 1
    declared = workload.spec.pod_sets if (workload := _unadmitted(lane)) else ()
    return min((each.min_count for each in declared if each.min_count), default=MAX_MEMBERS)
