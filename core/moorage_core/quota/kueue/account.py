"""A Workload is charged whole at admission. Its pods use that charge up, and only extras add."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from moorage_core.model import Ask, Blocker, Queue, Resource, WaitReason, ledger_key
from moorage_core.model.resource import add
from moorage_core.quota.kueue.tree import Amounts

if TYPE_CHECKING:
    from moorage_core.engine.admission.front import Admission
    from moorage_core.engine.admission.workload import Workload

Share = tuple[Resource, Resource, Resource]
"""Of a ledger's used, held and terminating."""


@dataclass(slots=True)
class Pods:
    """The placed pods of one set. One that terminates has given its place to its replacement."""

    count: int = 0
    live: Resource = field(default_factory=dict)
    terminating: Resource = field(default_factory=dict)

    def tally(self, ask: Ask, times: int) -> None:
        self.count += 0 if ask.terminating else times
        add(self.terminating if ask.terminating else self.live, ask.shape.requests, times)


@dataclass(slots=True)
class Grant:
    """What the admission gives one pod set."""

    count: int
    flavors: dict[str, str]
    usage: Resource

    def cost(self, count: int, live: Resource) -> Resource:
        """Pods within the count cost nothing more, even if a webhook has made them larger."""
        if count <= self.count:
            return self.usage
        return {name: max(self.usage.get(name, 0), live.get(name, 0)) for name in self.flavors}


class WorkloadAccount:
    def __init__(self, admission: Admission, workload: Workload) -> None:
        self._admission = admission
        self._workload = workload
        self._pods: dict[str, Pods] = {}
        self._grants: dict[str, Grant] = {}
        self._unlisted = Grant(0, {}, {})  # for pods of a set that the Workload does not have
        self._share: Share = ({}, {}, {})

    def running(self, pod_set: str) -> int:
        return self._pods[pod_set].count if pod_set in self._pods else 0

    def any_running(self) -> bool:
        return any(pods.count for pods in self._pods.values())

    def granted(self, pod_set: str) -> int:
        return self._grants.get(pod_set, self._unlisted).count

    def rebook(self) -> None:
        """Follow the Workload's admission and its reclaimable pods."""
        workload = self._workload
        self._grants, self._unlisted = {}, Grant(0, {}, {})
        if workload.admission is not None:
            for group in workload.queue.spec.resource_groups:
                for first in group.flavors[:1]:
                    self._unlisted.flavors |= dict.fromkeys(group.covered_resources, first.flavor)
            names = (each.name for each in workload.spec.pod_sets)
            needed = dict(zip(names, workload.counts(), strict=True))
            for each in workload.admission.pod_sets:
                count = needed.get(each.name, each.count)
                flavors = dict(sorted(each.flavors.items()))
                usage = {name: each.usage.get(name, 0) for name in flavors}
                if count < each.count:
                    usage = {name: amount * count // each.count for name, amount in usage.items()}
                self._grants[each.name] = Grant(count, flavors, usage)
                self._unlisted.flavors |= flavors
        self._settle()

    def move(self, queue: Queue) -> None:
        self._post(self._share, -1)
        self._admission.s.applications.move(self._workload.app, queue)
        self._post(self._share, 1)

    # What the engine asks of an account

    def refuses(self, ask: Ask) -> Blocker | None:
        grant = self._grants.get(ask.pod_set, self._unlisted)
        if ask.hold or self.running(ask.pod_set) < grant.count:
            return None
        workload, pods = self._workload, self._pods.get(ask.pod_set, Pods())
        if workload.admission is None or workload.evicted or workload.queue.spec.held:
            self._admission.rounds.await_quota(workload)
            detail = "its Workload may not grow: it is evicted, or its ClusterQueue is stopped"
            return Blocker(WaitReason.GANG, workload, detail=detail)
        live = dict(pods.live)
        add(live, ask.shape.requests)
        more = dict(grant.cost(pods.count + 1, live))
        add(more, grant.cost(pods.count, pods.live).items(), -1)
        return self._lacks({(grant.flavors[name], name): amount for name, amount in more.items()})

    def charge(self, ask: Ask) -> None:
        if not ask.hold:
            self._pods.setdefault(ask.pod_set, Pods()).tally(ask, 1)
            self._settle()

    def refund(self, ask: Ask) -> None:
        if not ask.hold:
            self._pods[ask.pod_set].tally(ask, -1)
            self._settle()
            self._admission.s.order.wake(self._workload)

    def charged(self) -> Share:
        pods: dict[str, Pods] = {}
        for ask in self._workload.app.asks.values():
            if ask.binding is not None and not ask.hold:
                pods.setdefault(ask.pod_set, Pods()).tally(ask, 1)
        return self._share_of(pods)[1]

    def close(self) -> None:
        self._admission.closed(self._workload)

    # The details

    def _lacks(self, more: Amounts) -> Blocker | None:
        workload = self._workload
        for key, amount in more.items():
            available = self._admission.planner.spare(workload.queue, key)
            if amount > max(available, 0):
                self._admission.rounds.await_quota(workload)
                used, path = workload.queue.charged(key), workload.app.queue.path
                limit = max(used + available, 0)
                return Blocker(
                    WaitReason.QUOTA, workload, path, ledger_key(*key), amount, used, limit
                )
        return None

    def _share_of(self, placed: dict[str, Pods]) -> tuple[Amounts, Share]:
        usage: Amounts = {}
        share: Share = ({}, {}, {})
        used, held, terminating = share
        for pod_set in self._grants | placed:
            grant, pods = self._grants.get(pod_set, self._unlisted), placed.get(pod_set) or Pods()
            for name, amount in grant.cost(pods.count, pods.live).items():
                if not amount:
                    continue
                key, entry = (grant.flavors[name], name), ledger_key(grant.flavors[name], name)
                idle = max(amount - pods.live.get(name, 0), 0)
                leaving = min(idle, pods.terminating.get(name, 0))
                usage[key] = used[entry] = usage.get(key, 0) + amount
                held[entry] = held.get(entry, 0) + idle - leaving
                terminating[entry] = terminating.get(entry, 0) + leaving
        return usage, share

    def _settle(self) -> None:
        workload, before = self._workload, self._share
        workload.usage, self._share = self._share_of(self._pods)
        if self._share == before:
            return
        self._post(before, -1)
        self._post(self._share, 1)
        self._admission.s.order.usage_changed(workload.app)
        if any(amount > self._share[0].get(entry, 0) for entry, amount in before[0].items()):
            self._admission.rounds.freed(workload.queue)

    def _post(self, share: Share, times: int) -> None:
        for queue in self._workload.app.queue.lineage:
            ledger = queue.ledger
            for total, part in zip(
                (ledger.used, ledger.held, ledger.terminating), share, strict=True
            ):
                add(total, part.items(), times)
