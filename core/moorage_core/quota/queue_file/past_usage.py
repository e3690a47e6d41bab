"""Past usage in the queue file, kept and decayed as a ClusterQueue does for its LocalQueues.

Under a queue that has a half-life, each child queue stands for a LocalQueue, and in a leaf each
user does.
"""

from hashlib import blake2b
from heapq import nlargest

from moorage_api.quantity import CPU
from moorage_api.v1 import usage_pb2
from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.cluster.cluster import Cluster
from moorage_core.config import QueueConfig
from moorage_core.config.settings import HALF_LIFE
from moorage_core.model import Account, Queue, Resource
from moorage_core.model.resource import add
from moorage_core.quota.kueue.local_queue import LocalQueue
from moorage_core.quota.queue_file.account import QueueAccount

SAMPLES_PER_HALF_LIFE = 2000  # for a week that is Kueue's usual five minutes
MAX_STORED = 3000


def has_half_life(queue: QueueConfig) -> bool:
    """Whether it names one, or any queue or template below it does."""
    own = HALF_LIFE in queue.properties | (queue.template.properties if queue.template else {})
    return own or any(map(has_half_life, queue.children))


class _Tenant(LocalQueue):
    """A queue, or a user in a leaf. It outlives a dynamic queue, for as long as its past does."""

    __slots__ = ("accounts", "queue", "sharing")

    def __init__(self, name: str, queue: Queue) -> None:
        super().__init__(name)
        self.queue, self.sharing = queue, pb.AdmissionFairSharing()
        self.accounts = 0

    @property
    def key(self) -> int:
        return int.from_bytes(blake2b(self.name.encode(), digest_size=8).digest())


class PastUsage:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._clock = cluster, cluster.clock
        self.moved: dict[LocalQueue, Queue] = {}
        """Those whose `past_usage` changed, each with its queue. The order empties it."""
        self._tenants: dict[str, _Tenant] = {}
        self.accounts: dict[Account, tuple[list[_Tenant], Resource]] = {}
        self._stored: dict[int, usage_pb2.DecayedUsage] = {}

    def join(self, account: QueueAccount) -> None:
        """Call it when an account is opened, and again when the queue file has changed."""
        self.leave(account)
        leaf, tenants = account.queue, []
        for queue in leaf.lineage:
            half_life = queue.parent.settings.half_life if queue.parent else 0
            queue.past = None
            if half_life:
                tenants.append(tenant := self._tenant(queue.path, queue, half_life))
                queue.past = tenant
        if half_life := leaf.settings.half_life:
            tenants.append(self._tenant(f"{leaf.path} {account.user.user}", leaf, half_life))
            account.local_queue = tenants[-1]
        if tenants:
            self.accounts[account] = (tenants, {})
            self._count(account, account.user.used, enters=False)

    def leave(self, account: QueueAccount) -> None:
        if account in self.accounts:
            self._count(account, {}, enters=False)
            for tenant in self.accounts.pop(account)[0]:
                tenant.accounts -= 1
                self._prune(tenant)
            account.local_queue = None

    def follow(self, account: Account) -> None:
        """The pods of a snapshot have been charged for their start already."""
        assert isinstance(account, QueueAccount)
        self._count(account, account.user.used, enters=self._cluster.complete)

    def write(self, totals: usage_pb2.UsageTotals) -> None:
        now, tenants = self._clock.now, self._tenants.values()
        for tenant in nlargest(MAX_STORED, tenants, key=lambda each: each.past_usage):
            if tenant.consumed:
                tenant.told = tenant.sampled
                totals.decayed.add(key=tenant.key, consumed=tenant.consumed, time=tenant.sampled)
        if self._stored:  # those that have had no job since the restart
            longest = max(q.settings.half_life for q in self._cluster.partition.queues.values())
            idle = [each for each in self._stored.values() if each.time > now - 20 * longest]
            totals.decayed.extend(idle[: MAX_STORED - len(totals.decayed)])

    def read(self, totals: usage_pb2.UsageTotals) -> None:
        self._stored = {each.key: each for each in totals.decayed}
        for tenant in self._tenants.values():
            self._restore(tenant)

    def _tenant(self, name: str, queue: Queue, half_life: float) -> _Tenant:
        tenant = self._tenants.get(name) or self._tenants.setdefault(name, _Tenant(name, queue))
        tenant.queue, tenant.sharing.half_life = queue, half_life
        tenant.sharing.sampling_interval = max(half_life / SAMPLES_PER_HALF_LIFE, 1)
        tenant.accounts += 1
        self._restore(tenant)
        return tenant

    def _restore(self, tenant: _Tenant) -> None:
        """As after a restart, or on a standby."""
        stored = self._stored.pop(tenant.key, None) if self._stored else None
        if stored is not None and stored.time > tenant.told:
            tenant.consumed = dict(stored.consumed)
            tenant.told, tenant.sampled = stored.time, min(stored.time, self._clock.now)
            self._changed(tenant)

    def _count(self, account: QueueAccount, used: Resource, enters: bool) -> None:
        tenants, before = self.accounts[account]
        change = dict(used)
        add(change, before.items(), -1)
        change.pop("pods", None)
        self.accounts[account] = (tenants, dict(used))
        started = {name: amount for name, amount in change.items() if amount > 0 and enters}
        for tenant in tenants:
            tenant.sample(self._clock.now, tenant.sharing)
            add(tenant.admitted, change.items())
            if started:
                tenant.charge_entry(started, tenant.sharing)
            self._changed(tenant)

    def _changed(self, tenant: _Tenant) -> None:
        """Each resource counts by the part that it is of what the queue is entitled to."""
        before, weights = tenant.past_usage, tenant.sharing.resource_weights
        entitled = self._cluster.partition.capacity | tenant.queue.entitled()
        for name in tenant.consumed:
            whole = entitled.get(name, 0) / (1000 if name == CPU else 1)
            weights[name] = 1 / whole if whole else 0
        tenant.weigh(tenant.sharing)
        if tenant.past_usage != before:
            self.moved[tenant] = tenant.queue
        if (tenant.consumed or tenant.admitted) and self._clock.due(self) is None:
            self._clock.set(self, self._clock.now + tenant.sharing.sampling_interval, self._sample)

    def _sample(self) -> None:
        for tenant in list(self._tenants.values()):
            tenant.sample(self._clock.now, tenant.sharing)
            self._changed(tenant)
            self._prune(tenant)

    def _prune(self, tenant: _Tenant) -> None:
        if not (tenant.accounts or tenant.consumed):
            del self._tenants[tenant.name]
