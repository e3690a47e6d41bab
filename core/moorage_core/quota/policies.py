"""The policy of each kind of queue in one partition."""

from moorage_core.cluster.cluster import Cluster
from moorage_core.model import Queue
from moorage_core.quota.kueue.policy import KueuePolicy
from moorage_core.quota.policy import QuotaPolicy
from moorage_core.quota.queue_file.policy import QueueFilePolicy
from moorage_core.quota.spending import Spending


class Policies:
    def __init__(self, cluster: Cluster) -> None:
        self.spending = Spending(cluster)
        self.queue_file = QueueFilePolicy(cluster, self.spending)
        self.kueue = KueuePolicy(cluster)

    def of(self, queue: Queue) -> QuotaPolicy:
        return self.kueue if queue.external else self.queue_file
