"""Puts waiting pods and jobs into the order, and keeps it true to what has changed."""

from collections.abc import Callable, Hashable

from moorage_core.cluster.cluster import Cluster
from moorage_core.jobs.job import Job
from moorage_core.jobs.jobs import Jobs
from moorage_core.jobs.workload import Workload
from moorage_core.model import Application, Ask, AskState, Blocker, Node
from moorage_core.model.decisions import Nominated
from moorage_core.pending.lanes import STRICT_FIFO, JobLane, PodLane
from moorage_core.pending.order import Order
from moorage_core.pending.reporter import Reporter
from moorage_core.pending.returning import job_returns_to, pod_returns_to
from moorage_core.pending.topics import Topics, most_of
from moorage_core.placement.timeline import Timeline
from moorage_core.quota.kueue.account import WorkloadAccount
from moorage_core.quota.policies import Policies

LANES_PER_STEP = 500
JOBS_PER_STEP = 100


class Pending:
    def __init__(
        self, cluster: Cluster, policies: Policies, timeline: Timeline, jobs: Jobs
    ) -> None:
        self._cluster, self._changes = cluster, cluster.changes
        self._waiters, self._ends = cluster.filters.waiters, cluster.queues.ends
        self._policies, self._timeline, self._jobs = policies, timeline, jobs
        self._usage, self._past = policies.kueue.usage, policies.queue_file.past
        self._spending = policies.spending
        self._topics = Topics(cluster)
        self.order = Order(cluster.partition, policies, self._topics, cluster.clock)
        self.reporter = Reporter(cluster, jobs, self.order)
        self.on_withdrawal: Callable[[Application], None] | None = None
        self.on_change: Callable[[], None] | None = None  # of a job, a queue or any usage

    # Pods

    def add(self, ask: Ask, aside: Blocker | None = None) -> None:
        """A pod starts to wait. One that is set `aside` is not tried until it is enqueued."""
        app = ask.app
        assert app is not None
        for queue in app.queue.lineage:
            queue.waiting_asks += 1
        if aside is not None:
            self.order.aside[ask] = aside
            self.reporter.fresh.append(ask)
        elif not app.managed:
            if self._timeline.moves and self._returns(ask, app):
                return
            self.order.add_untried(ask, app)
            if app.queue.settings.wait_policy == "strict":  # it may never be tried
                self.reporter.fresh.append(ask)
        elif job := self._jobs.of.get(app):
            job.wait(ask)
            self.reporter.fresh.append(ask)
        else:
            self.enqueue(ask)

    def _returns(self, ask: Ask, app: Application) -> bool:
        if kept := self._timeline.hand_back(ask, app, lambda kept: pod_returns_to(kept, ask)):
            self.enqueue(ask, ask, urgent=True)
            self._cluster.emit(Nominated(self._cluster.name, ask.key, kept.placements[0][1].name))
        return kept is not None

    def enqueue(self, ask: Ask, apart: Hashable = None, urgent: bool = False) -> PodLane:
        """Put a waiting pod into the lane of its likes, or into another."""
        if ask.lane is not None:
            self.order.remove_pod(ask)
        self.order.aside.pop(ask, None)
        self.reporter.fresh.append(ask)
        return self.order.add_pod(ask, apart, urgent)

    def remove(self, ask: Ask) -> None:
        """It has been placed, or is about to change or go."""
        app = ask.app
        assert app is not None
        for queue in app.queue.lineage:
            queue.waiting_asks -= 1
        if self._timeline.of:
            self._timeline.drop(ask, requeue=False)
        if ask.lane is not None:
            self.order.remove_pod(ask)
        elif self.order.aside.pop(ask, None):
            self._cluster.clock.cancel(ask)
        if app.managed and (job := self._jobs.of.get(app)):
            job.forget(ask)

    # Applications

    def retry(self, app: Application) -> None:
        """Have all that it waits with tried, and its client told, again."""
        for lane in self.order.lanes_of(app):
            self.order.retry(lane)
        self.reporter.fresh.extend(app.asks.values())

    def count(self, app: Application, times: int) -> None:
        """Take its waiting pods out of its queues' counts before it moves, and add them after."""
        waiting = sum(ask.state is AskState.WAITING for ask in app.asks.values())
        for queue in app.queue.lineage:
            queue.waiting_asks += times * waiting

    def withdraw(self, app: Application) -> None:
        """Its job asks for nothing any more."""
        self._timeline.drop(app, requeue=False)
        if lane := self.order.job_lane(app):
            self.order.remove(lane)
            if self.on_withdrawal:
                self.on_withdrawal(app)

    # Changes

    def catch_up(self) -> bool:
        """Requeue what the changes since the last step could help. True if there is more to do."""
        changes, order = self._changes, self.order
        if self.on_change and (changes.accounts or changes.queues or self._jobs.changed):
            self.on_change()
        if changes.queues:
            self._follow_queues()
        is_behind = False
        if order.is_rebuilding or len(order.backlog) > LANES_PER_STEP:
            is_behind = order.catch_up(LANES_PER_STEP)
        if (self._jobs.changed or self._timeline.ended) and not is_behind:
            is_behind = self._follow_owners()
        if changes.accounts or self._usage.shifted or self._past.moved:
            self._follow_usage()
        if changes.grown:
            grown = [node for node in changes.grown if not node.removed]
            raised = [node for node in changes.raised if not node.removed]
            changes.grown.clear()
            changes.raised.clear()
            if self._timeline.of:
                self._timeline.review(grown)
            self._room_grew(grown, raised)
        if self._waiters.requeued or self._topics.for_any_change:
            for topic in (*self._waiters.drain(), *self._topics.outdated()):
                order.requeue(topic)
        while changes.sources:
            order.requeue(changes.sources.popitem()[0])
        return is_behind

    def _room_grew(self, grown: list[Node], raised: list[Node]) -> None:
        if topics := list(self._topics.helped_by(grown, raised)):
            most = most_of(node.free for node in grown)
            for topic in topics:
                self.order.requeue(topic, most)

    def _follow_usage(self) -> None:
        usage = self._usage
        for account in self._changes.accounts:
            self.order.usage_changed(account)
            if isinstance(account, WorkloadAccount):
                usage.follow(account)
                self.order.requeue(account.node)
                self._policies.kueue.headroom.usage_changed()
            elif account in self._past.accounts:
                self._past.follow(account)
        self._changes.accounts.clear()
        if self._spending.in_use:
            self._spending.review_soon()
        while self._past.moved:
            tenant, queue = self._past.moved.popitem()
            self.order.past_usage_changed(tenant)
            self.order.past_share_changed(queue)
        if self._ends.rows:  # with dates, what lacks quota may reserve
            self.order.requeue(self._ends)
        while usage.moved:
            self.order.past_usage_changed(usage.moved.popitem()[0])
        if usage.shifted:
            usage.shifted = False
            self._room_grew(self._timeline.shares_shifted(), [])

    def _follow_queues(self) -> None:
        self._changes.queues = False
        self._policies.kueue.queues.settle()
        self._spending.review()
        self._policies.kueue.headroom.usage_changed()
        self._timeline.queues_changed()
        self.order.rebuild()
        queues = self._cluster.partition.queues.values()
        self._cluster.running.may_move |= any(each.settings.movable for each in queues)
        lanes = (lane for lane in self.order.lanes() if isinstance(lane, JobLane))
        self._jobs.changed.update((lane.job, None) for lane in lanes)

    def _follow_owners(self) -> bool:
        changed, ended = self._jobs.changed, self._timeline.ended
        for _ in range(JOBS_PER_STEP):
            if changed:
                job = changed.popitem()[0]
                self._place_job(job)
                self._place_members(job)
            elif not ended:
                return False
            elif not isinstance(owner := ended.pop().owner, Ask):
                if lane := self.order.job_lane(owner):
                    changed[lane.job] = None
            elif owner.lane is not None and owner not in self._timeline.of:
                self.enqueue(owner)
        return True

    def _place_job(self, job: Job) -> None:
        """It has a lane for as long as it asks for admission or for room."""
        app, order = job.app, self.order
        lane, own = order.job_lane(app), self._timeline.of.get(app)
        wants_admission = isinstance(job, Workload) and job.wants_admission
        if self._timeline.moves and not own and (wants_admission or job.can_ask()):
            own = self._timeline.hand_back(app, app, lambda kept: job_returns_to(kept, job))
        home: Hashable = job
        preempts = False
        if isinstance(job, Workload) and wants_admission:
            strict = job.account.node.spec.strict_fifo
            home, urgent = STRICT_FIFO if strict else (job.priority, job.likeness()), False
            home = job if own and own.move else home  # it waits behind nobody
            preempts = bool(own and own.is_preemptors) and job.account.node.by_past_usage
            self.reporter.fresh.append(job)
        elif job.can_ask():
            urgent = job.is_urgent or bool(own and own.nominated and not app.queue.external)
        else:
            if lane is not None:
                self.withdraw(app)
                self.reporter.fresh.extend(job.kept)
            return
        if lane and (lane.priority, lane.home, lane.queue) != (job.priority, home, app.queue):
            self.withdraw(app)
        elif lane and (lane.urgent, lane.preempts) == (urgent, preempts):
            order.retry(lane)
            return
        elif lane:
            order.remove(lane)
        order.add(JobLane(job, home, urgent, preempts))

    def _place_members(self, job: Job) -> None:
        """Its pods go one by one only while it lacks no room. Those with a hold go first."""
        keeps, order, timeline = job.keeps_pods(), self.order, self._timeline
        for lane in order.lanes_of(job.app):
            if not isinstance(lane, PodLane):
                continue
            has_holds = bool(job.set_of(lane.head()).holds)
            if not keeps and (lane.urgent == has_holds or lane.head() in timeline.of):
                order.retry(lane)
                continue
            for ask in lane.waiting():
                order.remove_pod(ask)
                timeline.drop(ask)
                job.kept[ask] = None
                self.reporter.fresh.append(ask)
        if not keeps:
            for ask in job.kept:
                timeline.drop(ask)
                self.enqueue(ask, urgent=bool(job.set_of(ask).holds))
            job.kept.clear()
