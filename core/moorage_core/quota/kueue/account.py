"""A Workload is charged whole at admission. Its pods use that charge up, and only more adds."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field

from moorage_api.quantity import share
from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.model import Application, Ask, Blocker, Queue, Resource, WaitReason
from moorage_core.model.queue import ledger_key, split_key
from moorage_core.model.resource import add
from moorage_core.model.usage import chief_flavor
from moorage_core.quota.kueue.tree import QuotaNode, WorkloadInfo

_NO_FLAVOR = "(none)"


@dataclass(slots=True)
class _PodSet:
    """What the admission gives one pod set, and what its placed pods take."""

    count: int = 0
    granted: Resource = field(default_factory=dict)
    flavors: dict[str, str] = field(default_factory=dict)  # for all that the queue covers
    # A pod that terminates has given its place to its replacement.
    placed: int = 0
    live: Resource = field(default_factory=dict)

    def usage(self, placed: int, live: Resource) -> Resource:
        """What runs, and the pods still to come as they were admitted; or the grant, if more."""
        absent, total = max(self.count - placed, 0), dict(live)
        for name, amount in self.granted.items():
            total[name] = max(amount, live.get(name, 0) + _part(amount, absent, self.count))
        return total


class WorkloadAccount(WorkloadInfo):
    limited = True
    entered = False  # the core has just admitted it, and past usage has yet to hear

    def __init__(self, id: str, node: QuotaNode, settings: pb.AdmissionSettings) -> None:
        super().__init__(id, node)
        self._settings = settings
        self._sets: dict[str, _PodSet] = {}
        self._flavors: dict[str, str] | None = None  # for a set that the admission does not have
        self._leaving: Resource = {}

    @property
    def queue(self) -> Queue:
        return self.node.queue

    def book(self, admission: pb.Admission | None, counts: dict[str, int]) -> list[Hashable]:
        """Follow the admission, of whose pods `counts` are still needed."""
        assigned = {each.name: each for each in admission.pod_sets} if admission else {}
        self._flavors = None
        if admission is not None:
            every = {name: f for each in assigned.values() for name, f in each.flavors.items()}
            self._flavors = self._completed(every)
        for name in (*assigned, *self._sets):
            pods, given = self._set(name), assigned.get(name)
            pods.count, pods.granted, pods.flavors = 0, {}, self._flavors or {}
            if given is not None:
                pods.count = min(counts.get(name, given.count), given.count)
                pods.flavors = self._completed(dict(given.flavors))
                for resource in sorted(given.flavors):
                    amount = given.exact_usage.get(resource) or given.usage.get(resource, 0)
                    pods.granted[resource] = _part(amount, pods.count, given.count)
        if admission is None:
            self.node.admitted.pop(self, None)
        else:
            self.node.admitted[self] = None
        return self.settle()

    def settle(self) -> list[Hashable]:
        """Bring the ledgers up to date. Returns the sources of blockers that this may lift."""
        before, self.usage, queue = self.usage, _usage(self._sets.values()), self.node.queue
        if not self.released and self.usage != before:
            queue.post(before.items(), -1)
            queue.post(self.usage.items(), 1)
        was_leaving, self._leaving = self._leaving, self.usage if self.evicted else {}
        for each in queue.lineage if was_leaving or self._leaving else ():
            add(each.ledger.leaving, was_leaving.items(), -1)
            add(each.ledger.leaving, self._leaving.items())
        freed = any(amount > self.usage.get(key, 0) for key, amount in before.items())
        return [self.node.root.queue] if freed else []

    def is_charged_for(self, resource: str) -> bool:
        is_covered = any(resource in group.resources for group in self.node.groups)
        return is_covered or bool(self._uncovered(resource))

    def recount(self, asks: Iterable[Ask]) -> Resource:
        """The usage that follows from these placed pods, for the invariants."""
        sets = {name: _PodSet(s.count, s.granted, s.flavors) for name, s in self._sets.items()}
        for ask in asks:
            if not (ask.hold or ask.terminating):
                sets[ask.pod_set].placed += 1
                add(sets[ask.pod_set].live, ask.shape.mapped)
        return _usage(sets.values())

    # What the cluster asks of an account

    def cost(self, pods: Iterable[tuple[Ask, int]]) -> Resource:
        after: dict[str, tuple[int, Resource]] = {}
        for ask, count in pods:
            if not ask.hold:
                known = self._set(ask.pod_set)
                placed, live = after.get(ask.pod_set) or (known.placed, dict(known.live))
                add(live, ask.shape.mapped, count)
                after[ask.pod_set] = (placed + count, live)
        more: Resource = {}
        for name, (placed, live) in after.items():
            known = self._sets[name]
            before = known.usage(known.placed, known.live)
            for resource, amount in known.usage(placed, live).items():
                flavor = known.flavors.get(resource) or self._uncovered(resource)
                if flavor and amount > before.get(resource, 0):
                    add(more, [(ledger_key(flavor, resource), amount - before.get(resource, 0))])
        return more

    def refuses_pod(self, ask: Ask) -> Blocker | None:
        """A member that is larger than it was admitted as speaks for all that are still to come."""
        pods = self._set(ask.pod_set)
        return self.refuses(self.cost([(ask, max(pods.count - pods.placed, 1))]).items())

    def refuses(self, amounts: Iterable[tuple[str, float]]) -> Blocker | None:
        node, source = self.node, self.node.root.queue
        for key, amount in amounts:
            flavor, resource = split_key(key)
            if flavor == _NO_FLAVOR or node.spec.held:
                lack = "is stopped" if node.spec.held else f"has no quota for {resource}"
                detail = f"it needs more than was admitted, and ClusterQueue {node.name} {lack}"
                return Blocker(WaitReason.GANG, source, detail=detail)
            if blocker := shortfall(node, key, amount):
                return blocker
        return None

    def post(self, amounts: Collection[tuple[str, float]], times: int) -> None:
        self.node.queue.post(amounts, times)

    def flavor_of(self, ask: Ask) -> str:
        return chief_flavor(self._set(ask.pod_set).flavors, ask.shape.charges)

    def charge(self, ask: Ask) -> None:
        self._count(ask, 1)

    def refund(self, ask: Ask) -> list[Hashable]:
        return self._count(ask, -1)

    def _count(self, ask: Ask, times: int) -> list[Hashable]:
        if ask.hold or ask.terminating:
            return []
        pods = self._set(ask.pod_set)
        before = pods.usage(pods.placed, pods.live)
        pods.placed += times
        add(pods.live, ask.shape.mapped, times)
        after = pods.usage(pods.placed, pods.live)
        changed = any(before.get(name) != after.get(name) for name in pods.flavors)
        return [self, *(self.settle() if changed else ())]

    def _set(self, name: str) -> _PodSet:
        if name not in self._sets:
            self._sets[name] = _PodSet(flavors=self._flavors or {})
        return self._sets[name]

    def _completed(self, flavors: dict[str, str]) -> dict[str, str]:
        """Any other resource of a group is in the flavor that the group got, or else its first."""
        for group in self.node.groups:
            given = [flavors[name] for name in group.resources if name in flavors]
            for flavor in (given or group.flavors)[:1]:
                flavors = dict.fromkeys(group.resources, flavor) | flavors
        return flavors

    def _uncovered(self, resource: str) -> str:
        excluded = tuple(self._settings.excluded_resource_prefixes)
        free = resource == "pods" or resource.startswith(excluded)
        return "" if free else _NO_FLAVOR


def account_of(app: Application) -> WorkloadAccount:
    assert isinstance(app.account, WorkloadAccount)
    return app.account


def shortfall(node: QuotaNode, key: str, amount: float) -> Blocker | None:
    """It names the ClusterQueue or the cohort whose limit is in the way."""
    available, limiting = node.bottleneck(key)
    if amount <= max(available, 0):
        return None
    used = limiting.used(key)
    limit, path = max(used + available, 0), limiting.queue.path
    return Blocker(WaitReason.QUOTA, node.root.queue, path, key, amount, used, limit)


def _part(amount: float, pods: int, of: int) -> float:
    """What so many of a set's pods account for."""
    if pods == of:
        return amount if pods else 0
    if isinstance(amount, float):
        return share(round(amount * 1000) // max(of, 1)) * pods
    return amount * pods // max(of, 1)


def _usage(sets: Iterable[_PodSet]) -> Resource:
    total: Resource = {}
    for pods in sets:
        used = pods.usage(pods.placed, pods.live).items()
        add(total, ((ledger_key(pods.flavors[r], r), n) for r, n in used if r in pods.flavors))
    return total
