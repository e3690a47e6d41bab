"""Counts the room that is held for gangs against their namespace's ResourceQuotas.

The API server counts only pods, and a hold is none. So a namespace's pods and holds are added up
here, and a gang whose holds do not fit is inactive: the core holds nothing for it. The pods are
counted here too, because a quota's own status comes on another watch, and a member's pod would
now and then count twice.
"""

import asyncio
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from moorage_api.quantity import QuantityError, human_quantity
from moorage_shim.cluster import Cluster
from moorage_shim.kube.meta import parse_time
from moorage_shim.kube.objects import Pod
from moorage_shim.stream.changes import Changes
from moorage_shim.translate.cost import Amounts, pod_cost
from moorage_shim.translate.gangs import DEFAULT_TIMEOUT_SECONDS, TASK_GROUP_NAME, Gang
from moorage_shim.translate.pods import bind_time
from moorage_shim.translate.resource_quotas import ResourceQuota, Traits


class _Charge(NamedTuple):
    namespace: str
    traits: Traits
    cost: Amounts


class _Holds(NamedTuple):
    """What the core may hold for a gang, beyond the pods that exist."""

    amounts: Counter[str]
    traits: set[Traits]
    created: float
    #: When the core lets them expire. Never, while no member runs: it would take them again.
    until: float


@dataclass(slots=True, eq=False)
class Holder:
    """A gang that holds room. `on_verdict` is called when `excess` or `dissolved` has changed."""

    namespace: str
    gang: Gang
    members: Collection[str]
    finished: Counter[str]
    on_verdict: Callable[[], None]
    #: Why it may hold nothing; empty if it may, and None until that is known.
    excess: str | None = ""
    #: A soft gang that has waited out its timeout, whose pods now go one by one.
    dissolved: bool = False
    #: When a member last left without finishing, for the core then holds its room afresh.
    lost_at: float = 0
    #: What such members had asked for, the latest first, if the gang has no task groups to say.
    lost: deque[Amounts] = field(default_factory=deque)
    holds: _Holds | None = None

    def lose(self, requests: Amounts) -> None:
        self.lost_at = time.time()
        self.lost.appendleft(requests)
        while len(self.lost) > self.gang.min_members:
            self.lost.pop()


@dataclass(slots=True)
class _Namespace:
    holders: dict[Holder, None] = field(default_factory=dict)
    #: None until a quota needs it.
    used: dict[Traits, Counter[str]] | None = None
    timer: asyncio.TimerHandle | None = None


class GangQuota:
    def __init__(self, cluster: Cluster, changes: Changes) -> None:
        self._cluster = cluster
        self._changes = changes
        self._namespaces: dict[str, _Namespace] = {}
        self._charges: dict[str, _Charge] = {}

    def add(self, holder: Holder, *, running: bool) -> None:
        self._namespaces.setdefault(holder.namespace, _Namespace()).holders[holder] = None
        if not running and holder.namespace in self._cluster.quotas:
            holder.excess = None
        self.changed(holder)

    def changed(self, holder: Holder) -> None:
        """A member has come, changed or gone."""
        holder.holds = None
        if holder.namespace in self._cluster.quotas:
            self._changes.quota(holder.namespace)

    def remove(self, holder: Holder) -> None:
        del self._namespaces[holder.namespace].holders[holder]
        self._changes.quota(holder.namespace)

    def on_pod(self, uid: str, pod: Pod | None) -> None:
        if not self._namespaces:
            return
        if old := self._charges.pop(uid, None):
            used = self._namespaces[old.namespace].used
            assert used is not None
            used[old.traits].subtract(old.cost)
        namespace = self._namespaces.get(pod.metadata.namespace) if pod else None
        new = self._charge(pod, namespace.used) if pod and namespace and namespace.used else None
        if new != old and (either := new or old):
            self._changes.quota(either.namespace)

    def review(self, name: str) -> None:
        """Those that run come first, then those that hold room already, then the oldest."""
        if (namespace := self._namespaces.get(name)) is None:
            return
        if namespace.timer:
            namespace.timer.cancel()
        if not namespace.holders:
            del self._namespaces[name]
            if namespace.used:
                self._charges = {u: c for u, c in self._charges.items() if c.namespace != name}
            return
        left, now, due = self._left(name, namespace), time.time(), math.inf
        gangs = [(self._holds(each), each) for each in namespace.holders if not each.dissolved]
        gangs.sort(key=lambda g: (g[0].until == math.inf, g[1].excess != "", g[0].created))
        for holds, holder in gangs:
            excess = _take(holds, left) if holds.until > now else ""
            gives_up = holds.created + holder.gang.timeout
            if excess and holder.gang.soft and holds.until == math.inf:
                if gives_up <= now:
                    excess, holder.dissolved = "", True
                else:
                    due = min(due, gives_up)
            if now < holds.until < due:
                due = holds.until
            if excess != holder.excess or holder.dissolved:
                holder.excess = excess
                holder.on_verdict()
        if due < math.inf and left:
            loop = asyncio.get_running_loop()
            namespace.timer = loop.call_later(due - now, self._changes.quota, name)

    def _left(self, name: str, namespace: _Namespace) -> list[tuple[ResourceQuota, Amounts]]:
        """What each quota leaves once the pods are counted."""
        quotas = self._cluster.quotas.get(name, {}).values()
        if quotas and not namespace.used:
            namespace.used = defaultdict(Counter)
            for pod in self._cluster.pods_in(name):
                self._charge(pod, namespace.used)
        left = [(quota, quota.limits()) for quota in quotas]
        for traits, used in (namespace.used or {}).items():
            for quota, amounts in left:
                for resource in amounts if quota.selects(traits) else ():
                    amounts[resource] -= used[resource]
        return left

    def _charge(self, pod: Pod, used: dict[Traits, Counter[str]]) -> _Charge:
        cost = _cost(pod)
        charge = _Charge(pod.metadata.namespace, Traits.of(pod.spec, cost), cost)
        self._charges[pod.metadata.uid] = charge
        used[charge.traits].update(cost)
        return charge

    def _holds(self, holder: Holder) -> _Holds:
        if holder.holds is None:
            pods = [pod for uid in holder.members if (pod := self._cluster.pods.get(uid))]
            if holder.gang.pod_sets:
                amounts = _unclaimed(holder, pods)
                bound = (bind_time(pod) for pod in pods if pod.spec.node_name)
                until = max(min(bound, default=math.inf), holder.lost_at) + holder.gang.timeout
            else:
                amounts, until = _unreplaced(holder, pods), holder.lost_at + DEFAULT_TIMEOUT_SECONDS
            created = (parse_time(pod.metadata.creation_timestamp) for pod in pods)
            traits = {Traits.of(pod.spec, amounts) for pod in pods}
            holder.holds = _Holds(amounts, traits, min(created, default=math.inf), until)
        return holder.holds


def _cost(pod: Pod) -> Amounts:
    try:
        return pod_cost(pod.spec, pod.status) | {"pods": 1}
    except QuantityError:
        return {"pods": 1}


def _unclaimed(holder: Holder, pods: list[Pod]) -> Counter[str]:
    """A waiting pod stands for no more of a hold than it asks for, as it may never take it."""
    by_set = defaultdict(list)
    for pod in sorted(pods, key=lambda pod: not pod.spec.node_name):
        by_set[pod.metadata.annotations.get(TASK_GROUP_NAME, "")].append(pod)
    amounts = Counter[str]()
    for name, members, shape, *_ in holder.gang.pod_sets:
        wanted = max(members - holder.finished[name], 0)
        present = by_set[name][:wanted]
        costs = [_cost(pod) for pod in present if not pod.spec.node_name]
        for resource, size in shape.requests:
            short = sum(max(size - cost.get(resource, 0), 0) for cost in costs)
            amounts[resource] += size * (wanted - len(present)) + short
    return +amounts


def _unreplaced(holder: Holder, pods: list[Pod]) -> Counter[str]:
    waiting = [pod for pod in pods if not pod.spec.node_name]
    missing = holder.gang.min_members - holder.finished[""] - (len(pods) - len(waiting))
    amounts = Counter[str]()
    for requests in islice(holder.lost, max(missing, 0)):
        amounts.update(requests)
    for pod in waiting:
        amounts.subtract(_cost(pod))
    return +amounts


def _take(holds: _Holds, left: list[tuple[ResourceQuota, Amounts]]) -> str:
    """Take the holds from every quota that selects them, or say why they do not fit."""
    selecting = [(quota, free) for quota, free in left if any(map(quota.selects, holds.traits))]
    for quota, free in selecting:
        for resource, amount in holds.amounts.items():
            if amount > free.get(resource, amount):
                return (
                    f"its gang would hold {resource}={human_quantity(resource, amount)} "
                    f"for pods yet to come, more than ResourceQuota {quota.metadata.name} has left"
                )
    for _, free in selecting:
        for resource in free:
            free[resource] -= holds.amounts[resource]
    return ""
