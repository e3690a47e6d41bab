"""Charging pods, one by one, to the queues of the queue file and to their user."""

from collections.abc import Collection, Hashable, Iterable

from moorage_core.model import Application, Ask, Blocker, Resource, WaitReason
from moorage_core.model.resource import add
from moorage_core.quota.kueue.local_queue import LocalQueue
from moorage_core.quota.queue_file.limits import UserAccount

_COUNT = WaitReason.APPLICATION_LIMIT


class QueueAccount:
    """The `Account` of one application as YuniKorn counts them, which several of ours may share."""

    __slots__ = ("_uses", "created", "local_queue", "members", "queue", "started", "user")

    def __init__(self, first: Application, user: UserAccount) -> None:
        self.queue = first.queue
        self.created = (first.created, first.tiebreak, first.serial)
        self.user = user
        self.members = 0
        self.local_queue: LocalQueue | None = None  # its user, in a leaf that goes by past usage
        self.started = False  # it counts against `maxapplications`
        self._uses = 0  # charges, and members that are Running

    @property
    def limited(self) -> bool:
        return self.user.limited or any(q.max or q.max_applications for q in self.queue.lineage)

    def cost(self, pods: Iterable[tuple[Ask, int]]) -> Resource:
        total: Resource = {}
        for ask, count in pods:
            add(total, ask.shape.charges, count)
        return total

    def refuses_pod(self, ask: Ask) -> Blocker | None:
        return self.refuses(ask.shape.charges)

    def refuses(self, amounts: Iterable[tuple[str, float]], by_max: bool = True) -> Blocker | None:
        """Without `by_max`, only the limits that no eviction lifts."""
        for queue in self.queue.lineage:
            if not self.started and 0 < queue.max_applications <= queue.running_applications:
                used, limit = queue.running_applications, queue.max_applications
                return Blocker(_COUNT, (queue, _COUNT), queue.path, used=used, limit=limit)
            if by_max and (limits := queue.max):
                for name, amount in amounts:
                    taken = queue.ledger.used.get(name, 0)
                    if name in limits and taken + amount > limits[name]:
                        figures = (amount, taken, limits[name])
                        return Blocker(WaitReason.QUOTA, queue, queue.path, name, *figures)
        return self.user.refuses(amounts, not self.started) if self.user.limited else None

    def post(self, amounts: Collection[tuple[str, float]], times: int) -> None:
        self.queue.post(amounts, times)
        self.user.post(amounts, times)
        self.use(times)

    def flavor_of(self, ask: Ask) -> str:
        return ""

    def charge(self, ask: Ask) -> None:
        requests = ask.shape.charges
        for queue in self.queue.lineage:
            used = queue.ledger.used
            for name, amount in requests:
                used[name] = used.get(name, 0) + amount
            if ask.leaving:
                add(queue.ledger.leaving, requests)
        self.user.post(requests, 1)
        if self.started:
            self._uses += 1
        else:
            self.use(1)

    def refund(self, ask: Ask) -> list[Hashable]:
        requests, lifted = ask.shape.charges, self.use(-1)
        for queue in self.queue.lineage:
            add(queue.ledger.used, requests, -1)
            if ask.leaving:
                add(queue.ledger.leaving, requests, -1)
            if queue.max:
                lifted.append(queue)
        self.user.post(requests, -1)
        lifted += self.user.trackers
        return lifted

    def use(self, times: int) -> list[Hashable]:
        """It counts as running from its first placement until it has nothing left."""
        self._uses += times
        if self.started == (self._uses > 0):
            return []
        self.started = not self.started
        for queue in self.queue.lineage:
            queue.running_applications += 1 if self.started else -1
        self.user.set_running(self.started)
        if self.started:
            return []
        capped = ((queue, _COUNT) for queue in self.queue.lineage if queue.max_applications)
        return [*capped, *self.user.trackers]
