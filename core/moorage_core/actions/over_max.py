"""Bringing a queue down to a max that a reload has lowered, where the queue file asks for that."""

from functools import partial
from math import inf

from moorage_core.actions.evict import Evict
from moorage_core.actions.victims import Victims
from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.transaction import Transaction
from moorage_core.jobs.jobs import Jobs
from moorage_core.model import Queue
from moorage_core.quota.queue_file.victims import OverMax


class Shrink:
    def __init__(self, cluster: Cluster, jobs: Jobs, evict: Evict) -> None:
        self._cluster, self._jobs, self._evict = cluster, jobs, evict

    def configured(self) -> None:
        """Each reload starts the delay again, which leaves time to take a mistake back."""
        cluster = self._cluster
        for queue in cluster.partition.root.walk():
            delay = queue.settings.quota_preemption_delay if queue.config else 0
            wanted = delay and queue.max and cluster.config.quota_preemption_enabled
            self._at(queue, cluster.clock.now + delay if wanted else inf)

    def _at(self, queue: Queue, when: float) -> None:
        if when < inf:
            self._cluster.clock.set((self, queue), when, partial(self._shrink, queue))
        else:
            self._cluster.clock.cancel((self, queue))

    def _shrink(self, queue: Queue) -> None:
        rule = OverMax(queue)
        if not rule.lacking():
            return
        with Transaction(self._cluster) as tx:
            victims = Victims(tx, self._jobs, rule)
            apps = (app for each in queue.walk() for app in each.applications.values())
            asks = victims.eligible(ask for app in apps for ask in app.asks.values())
            chosen = victims.as_far_as_possible(asks, rule.lacking)
        for victim in chosen:
            if (ready := self._evict.ready_at([victim])) > self._cluster.clock.now:
                self._at(queue, ready)
                return
            self._evict.evict([victim], f"preempted {rule.purpose}", rule)
        if rule.lacking():
            self._at(queue, victims.matures)
