"""The queue file's `QuotaPolicy`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import inf

from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.transaction import Transaction
from moorage_core.config import PartitionConfig
from moorage_core.model import Application, Queue, Resource
from moorage_core.model.errors import Refusal
from moorage_core.quota.policy import Demand, QuotaPolicy, VictimRule
from moorage_core.quota.queue_file.account import QueueAccount
from moorage_core.quota.queue_file.limits import Limits
from moorage_core.quota.queue_file.past_usage import PastUsage, has_half_life
from moorage_core.quota.queue_file.placement_rules import PlacementError, place
from moorage_core.quota.queue_file.tree import QueueTree
from moorage_core.quota.queue_file.victims import LowerPriority, Reclaim, RequiredNode
from moorage_core.quota.spending import Spending

_LEAST = 2.0**-20  # of any resource: less than the smallest share of an accelerator


class QueueFilePolicy(QuotaPolicy):
    def __init__(self, cluster: Cluster, spending: Spending) -> None:
        self._cluster = cluster
        self.tree = QueueTree(cluster, spending.made)
        self.past, self._has_past = PastUsage(cluster), False
        self.limits = Limits()
        self._shared: dict[tuple[str, Queue, str], QueueAccount] = {}
        self._root = cluster.config.root
        self._reloaded = -inf

    def configure(self, config: PartitionConfig) -> None:
        """New queues start every preemption delay again, which leaves time to undo a mistake."""
        if config.root != self._root and self._cluster.partition.asks:
            self._reloaded = self._cluster.clock.now
        self._root = config.root
        self.tree.configure(config.root)
        self.limits.configure(self._cluster.partition.root)
        had_past, self._has_past = self._has_past, has_half_life(config.root)
        apps = self._cluster.partition.applications.values() if had_past or self._has_past else ()
        for account in dict.fromkeys(app.account for app in apps):
            if isinstance(account, QueueAccount):
                self.past.join(account)

    def path_for(
        self, queue: str, user: str, groups: tuple[str, ...], tags: Mapping[str, str]
    ) -> str:
        """The leaf that the placement rules name. It may not exist yet."""
        rules, root = self._cluster.config.placement_rules, self._cluster.partition.root
        try:
            return place(rules, root, queue, user, groups, tags)
        except PlacementError as error:
            raise Refusal(str(error)) from None

    def open_account(self, app: Application) -> QueueAccount:
        key = (app.counts_as, app.queue, app.user)
        account = self._shared.get(key) or QueueAccount(app, self.limits.account(app))
        if app.counts_as:
            self._shared[key] = account
        account.members += 1
        if self._has_past and account.members == 1:
            self.past.join(account)
        return account

    def close_account(self, app: Application) -> None:
        account = app.account
        assert isinstance(account, QueueAccount)
        account.members -= 1
        if not account.members:
            self._shared.pop((app.counts_as, account.queue, app.user), None)
            if self._has_past:
                self.past.leave(account)
            self.limits.close(account.user)
        self._cluster.queues.prune(account.queue)

    def why_never_preempts(self, demand: Demand) -> str:
        queue = demand.app.queue
        if demand.required_node and self._cluster.yunikorn:  # si.v1 sets no policy for these
            return ""
        if not demand.may_preempt:
            return "its preemption policy is Never"
        if demand.required_node:
            return ""
        if not self._cluster.config.preemption_enabled:
            return "preemption is turned off in this partition"
        if queue.settings.preempt_lower_priority or any(q.guaranteed for q in queue.lineage):
            return ""
        return f"queue {queue.path} has no guarantee"

    def preempts_from(self, demand: Demand) -> float:
        if demand.required_node:
            return -inf
        return max(demand.since, self._reloaded) + demand.app.queue.settings.preemption_delay

    def lacks_victims(self, demand: Demand) -> Resource | None:
        running = [kind for kind, _ in self._cluster.running.by_kind().items()]

        def has_some(rule: VictimRule) -> bool:
            reached = (rule.reaches(each.queue, each.priority) for each in running)
            return rule.is_personal or (not rule.obstacle() and any(reached))

        with Transaction(self._cluster) as tx:
            for asked in (dict.fromkeys(demand.quota, _LEAST), demand.quota):
                rules = self.victim_rules(tx, replace(demand, requests=asked, quota=asked))
                if not any(map(has_some, rules)):
                    return asked
        return None

    def victim_rules(self, tx: Transaction, demand: Demand) -> Iterator[VictimRule]:
        if demand.required_node:
            yield RequiredNode(demand)
            return
        yield Reclaim(demand, tx)
        if demand.app.queue.settings.preempt_lower_priority:
            yield LowerPriority(demand)
