"""Rule: the node reaches each bound volume, and can find or be given one for each waiting claim.

Like kube-scheduler, this serves the smallest claim first and gives it the smallest volume that
will do. It does so for all nodes at once, by counting each pool's volumes per node.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from moorage_core.filters.bits import Refusal
from moorage_core.filters.nodes import NodeIndex
from moorage_core.filters.requeue import Waiters
from moorage_core.filters.volumes import capacity
from moorage_core.filters.volumes.objects import Claim, ClaimKey, Store, Traits, Volume
from moorage_core.filters.volumes.pools import FreeVolumes, Pool, reach
from moorage_core.model.selectors import matches

OUT_OF_REACH = "node(s) didn't match PersistentVolume's node affinity"
NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")


@dataclass(slots=True, eq=False)
class Assumption:
    """What a placed pod's claim will get. It stands in for the writes that are still to come."""

    claim: ClaimKey
    claim_uid: str
    volume: str
    """Empty if a volume is to be provisioned for `node`."""
    node: str
    pods: int = 0


class Binding:
    def __init__(self, nodes: NodeIndex, store: Store, waiters: Waiters) -> None:
        self.capacity = capacity.Capacity(nodes)
        self._nodes = nodes
        self._store = store
        self._waiters = waiters
        self._free = FreeVolumes(nodes)
        self._assumptions: dict[tuple[ClaimKey, str], Assumption] = {}
        self._assumed: dict[str, Assumption] = {}

    def refusals(self, claims: list[Claim]) -> Iterator[Refusal]:
        for claim in claims:
            if claim.bound:
                yield OUT_OF_REACH, ~reach(self._nodes, self._store.volumes[claim.volume].reach)
        waiting = _waiting(claims)
        pools = self._pools(waiting)
        stocks = {pool: pool.stock() for pool in pools}
        for claim in waiting:
            unserved = self._nodes.everyone
            if node := self._selected_node(claim):
                yield NO_VOLUME, ~self._nodes.named[node]
            elif volume := self._set_aside(claim):
                unserved &= ~reach(self._nodes, volume.reach)
            else:
                for pool in _suitable(pools, claim):
                    served = unserved & stocks[pool].positive()
                    stocks[pool].decrement(served)
                    unserved ^= served
            yield from self._provisioning(claim, unserved)

    def _provisioning(self, claim: Claim, unserved: int) -> Iterator[Refusal]:
        storage_class = self._store.classes[claim.wants.storage_class]
        if storage_class.provisioner in NO_PROVISIONER:
            yield NO_VOLUME, unserved
        elif unserved:
            yield NO_VOLUME, unserved & ~reach(self._nodes, storage_class.reach)
            yield capacity.REASON, unserved & ~self.capacity.enough(claim, storage_class)

    def assume(self, claims: list[Claim], index: int) -> tuple[Assumption, ...]:
        """Choose for each waiting claim on this node, and keep the choices from other claims."""
        waiting = _waiting(claims)
        pools = self._pools(waiting)
        assumptions: list[Assumption] = []
        for claim in waiting:
            assumption = self._assumptions.get((claim.key, claim.uid))
            if assumption is None:
                volume = self._choose(claim, pools, index)
                assumption = Assumption(claim.key, claim.uid, volume, self._nodes.facts[index].name)
                self._assumptions[claim.key, claim.uid] = assumption
                if volume:
                    self._assumed[volume] = assumption
                    self._free.discard(volume)
                    # Choices are greedy, so even a volume less can open a node to another pod.
                    self._waiters.requeue(("class", claim.wants.storage_class))
            assumption.pods += 1
            assumptions.append(assumption)
        return tuple(assumptions)

    def withdraw(self, assumption: Assumption) -> None:
        assumption.pods -= 1
        if assumption.pods:
            return
        del self._assumptions[assumption.claim, assumption.claim_uid]
        self._waiters.requeue(("claim", assumption.claim))
        self._let_go(assumption)

    def claim_changed(self, claim: Claim) -> None:
        """A claim that was bound to some other volume has no use for the assumed one."""
        assumption = self._assumptions.get((claim.key, claim.uid))
        if assumption and claim.volume not in ("", assumption.volume):
            self._let_go(assumption)

    def _let_go(self, assumption: Assumption) -> None:
        if self._assumed.get(assumption.volume) is assumption:
            del self._assumed[assumption.volume]
            self.volume_changed(assumption.volume)

    def volume_changed(self, name: str) -> None:
        if name in self._free.volumes:
            self._waiters.requeue(("class", self._free.volumes[name].offers.storage_class))
            self._free.discard(name)
        if assumption := self._assumed.get(name):
            self._waiters.requeue(("claim", assumption.claim))
        volume = self._store.volumes.get(name)
        if volume and self._is_free(volume):
            self._free.add(volume)
            self._waiters.requeue(("class", volume.offers.storage_class))

    def _is_free(self, volume: Volume) -> bool:
        taken = volume.claim or volume.name in self._assumed
        return volume.available and not volume.terminating and not taken

    def _choose(self, claim: Claim, pools: list[Pool], index: int) -> str:
        if claim.selected_node:
            return ""
        if volume := self._set_aside(claim):
            return volume.name if reach(self._nodes, volume.reach) >> index & 1 else ""
        picks = (pool.pick(index, self._assumed) for pool in _suitable(pools, claim))
        return next(filter(None, picks), "")

    def _selected_node(self, claim: Claim) -> str:
        assumption = self._assumptions.get((claim.key, claim.uid))
        return claim.selected_node or (
            assumption.node if assumption and not assumption.volume else ""
        )

    def _set_aside(self, claim: Claim) -> Volume | None:
        """A volume that names the claim, or is assumed to it, is the only one it may have."""
        assumption = self._assumptions.get((claim.key, claim.uid))
        if assumption and (assumed := self._store.volumes.get(assumption.volume)):
            return assumed
        for name in self._store.set_aside[claim.key]:
            volume = self._store.volumes[name]
            meant = volume.claim_uid in ("", claim.uid) and not volume.terminating
            if meant and _could_hold(volume.offers, claim.wants):
                return volume
        return None

    def _pools(self, waiting: list[Claim]) -> list[Pool]:
        """The free volumes of the claims' classes, smallest first."""
        classes = dict.fromkeys(claim.wants.storage_class for claim in waiting)
        pools = [pool for name in classes for pool in self._free.pools(name)]
        if any(claim.selector for claim in waiting):
            pools = [part for pool in pools for part in self._split(pool, waiting)]
        return sorted(pools, key=lambda pool: pool.offers.size)

    def _split(self, pool: Pool, claims: list[Claim]) -> Iterator[Pool]:
        """Divide a pool so that each claim's selector takes all of a part or none of it."""
        parts: dict[tuple[bool, ...], list[Volume]] = {}
        for volume in pool.volumes.values():
            verdicts = tuple(matches(claim.selector, dict(volume.labels)) for claim in claims)
            if any(verdicts):
                parts.setdefault(verdicts, []).append(volume)
        return (Pool(self._nodes, pool.offers, volumes) for volumes in parts.values())


def _waiting(claims: list[Claim]) -> list[Claim]:
    return sorted((claim for claim in claims if not claim.volume), key=lambda c: c.wants.size)


def _could_hold(offers: Traits, wants: Traits) -> bool:
    return (
        offers.size >= wants.size
        and offers.block == wants.block
        and offers.storage_class == wants.storage_class
        and offers.attributes_class == wants.attributes_class
    )


def _suitable(pools: list[Pool], claim: Claim) -> Iterator[Pool]:
    for pool in pools:
        sample = next(iter(pool.volumes.values()), None)
        if (
            sample is not None
            and _could_hold(pool.offers, claim.wants)
            and claim.wants.access_modes <= pool.offers.access_modes
            and (not claim.selector or matches(claim.selector, dict(sample.labels)))
        ):
            yield pool
