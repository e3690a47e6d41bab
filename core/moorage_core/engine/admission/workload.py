"""The core's record of a Workload."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.model import Application
from moorage_core.quota.kueue.assignment import Shortage
from moorage_core.quota.kueue.tree import Tenant

if TYPE_CHECKING:
    from moorage_core.engine.admission.line import Group
    from moorage_core.engine.admission.members import Members
    from moorage_core.engine.admission.room import Foothold
    from moorage_core.quota.kueue.account import WorkloadAccount
    from moorage_core.quota.kueue.queues import ClusterQueue


@dataclass(frozen=True, slots=True)
class Wait:
    """Why a Workload waits. The message holds no amount that changes meanwhile."""

    reason: pb.WorkloadWaitReason.ValueType
    message: str
    shortages: tuple[Shortage, ...] = field(default=(), compare=False)


@dataclass(eq=False, slots=True, kw_only=True, repr=False)
class Workload(Tenant):
    spec: pb.Workload
    app: Application
    queue: ClusterQueue
    account: WorkloadAccount = field(init=False)
    members: Members = field(init=False)
    # Its sender has removed it. It stays for as long as its pods do.
    removed: bool = False

    # While it waits
    group: Group | None = None
    foothold: Foothold | None = None
    told: Wait | None = None

    # While it is charged
    admission: pb.Admission | None = None
    # The revision that it was admitted on, until the sender says whether that was stored.
    unanswered: int | None = None
    overdue: bool = False

    @property
    def order(self) -> tuple[int, float, int]:
        return -self.priority, self.queue_time, self.app.serial

    @property
    def title(self) -> str:
        return f"{self.spec.namespace}/{self.spec.name}"

    def counts(self) -> list[int]:
        """How many pods of each set it still needs: no more than were admitted."""
        given = {} if self.admission is None else {a.name: a.count for a in self.admission.pod_sets}
        return [
            min(max(each.count - each.reclaimable, 0), given.get(each.name, each.count))
            for each in self.spec.pod_sets
        ]

    def __repr__(self) -> str:
        return f"Workload({self.id!r})"
