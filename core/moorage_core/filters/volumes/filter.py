"""Keeps the volume rules up to date, and asks them in kube-scheduler's order."""

from collections.abc import Hashable, Iterator, Mapping

from moorage_api.v1 import constraints_pb2 as pb
from moorage_core.filters.bits import Refusal
from moorage_core.filters.nodes import NodeIndex
from moorage_core.filters.requeue import Sleepers
from moorage_core.filters.volumes import attach_limits, claims, disks, single_pod, zones
from moorage_core.filters.volumes.binding import Binding, Promise
from moorage_core.filters.volumes.capacity import Report
from moorage_core.filters.volumes.objects import (
    Attachment,
    Claim,
    ClaimKey,
    StorageClass,
    Store,
    Volume,
)
from moorage_core.filters.volumes.usage import Usage
from moorage_core.model import Ask
from moorage_core.model.constraints import Rules


class Volumes:
    def __init__(self, nodes: NodeIndex, sleepers: Sleepers) -> None:
        self._nodes = nodes
        self._sleepers = sleepers
        self._store = Store()
        self._disks = disks.Disks(sleepers)
        self._limits = attach_limits.AttachLimits(nodes, sleepers)
        self._usage = Usage(self._store, self._limits)
        self._binding = Binding(nodes, self._store, sleepers)
        self._promises: dict[Ask, tuple[Promise, ...]] = {}
        self._lifted: dict[tuple[Ask, int], tuple[Promise, ...]] = {}
        self._on_trial: set[Ask] = set()

    def obstacle(self, rules: Rules) -> str:
        """Why the pod's claims rule out every node, or an empty string."""
        return next(filter(None, (claims.obstacle(self._store, use) for use in rules.claims)), "")

    def refusals(self, rules: Rules) -> Iterator[Refusal]:
        if cause := self.obstacle(rules):
            yield cause, -1
            return
        yield disks.REASON, self._disks.refused(rules)
        yield single_pod.REASON, single_pod.refused(self._store, rules, self._usage.users)
        yield attach_limits.REASON, self._limits.refused(set(self._usage.slots(rules)))
        yield from self._binding.refusals(self._claims(rules))
        for use in rules.claims:
            claim = self._store.claims[use.key]
            # kube-scheduler reads no zone labels for a generic ephemeral volume.
            if claim.bound and not use.owner_uid:
                yield zones.REASON, zones.refused(self._nodes, self._store.volumes[claim.volume])

    def topics(self, rules: Rules) -> Iterator[Hashable]:
        yield from self._disks.obstacles(rules)
        yield from (("claim", use.key) for use in rules.claims)
        for claim in self._claims(rules):
            if not claim.bound:
                yield "class", claim.wants.storage_class
        for slot in self._usage.slots(rules):
            yield from (slot, ("driver", slot.driver))

    def count(self, ask: Ask, rules: Rules, index: int, step: int) -> None:
        """A pod came to (+1) or left (-1) a node."""
        self._disks.count(rules, index, step)
        self._usage.count(rules, index, step)
        if step > 0:
            self._promise(ask, rules, index)
            return
        self._withdraw(ask, index)
        for use in rules.claims:
            if use.key not in self._usage.users:
                self._sleepers.wake(("claim", use.key))

    def _promise(self, ask: Ask, rules: Rules, index: int) -> None:
        promises = self._lifted.pop((ask, index), None)
        if promises is None:
            promises = () if ask.running else self._binding.promise(self._claims(rules), index)
            if self._sleepers.muted:
                self._on_trial.add(ask)
        if promises:
            self._promises[ask] = promises

    def _withdraw(self, ask: Ask, index: int) -> None:
        """A pod that a trial lifts out keeps its promises: the binder may be acting on them."""
        promises = self._promises.pop(ask, ())
        if self._sleepers.muted and ask not in self._on_trial:
            self._lifted[ask, index] = promises
            return
        self._on_trial.discard(ask)
        for promise in promises:
            self._binding.withdraw(promise)

    def announce(self, ask: Ask, rules: Rules) -> None:
        for slot in self._usage.slots(rules):
            self._sleepers.wake(slot)
        if ask in self._promises:
            for claim in self._claims(rules):
                self._sleepers.wake(("class", claim.wants.storage_class))

    def end_trial(self) -> None:
        """Withdraw the promises of any pod that was not put back after all."""
        self._on_trial.clear()
        while self._lifted:
            for promise in self._lifted.popitem()[1]:
                self._binding.withdraw(promise)

    def choices(self, ask: Ask) -> tuple[pb.VolumeChoice, ...]:
        return tuple(
            pb.VolumeChoice(
                namespace=p.claim[0], claim=p.claim[1], claim_uid=p.claim_uid, volume=p.volume
            )
            for p in self._promises.get(ask, ())
        )

    def _claims(self, rules: Rules) -> list[Claim]:
        keys = dict.fromkeys(use.key for use in rules.claims)
        return [self._store.claims[key] for key in keys if key in self._store.claims]

    def node_changed(self, name: str) -> None:
        self._limits.refile(name)

    def put(self, change: pb.ClusterObject) -> None:
        present = not change.removed
        match change.WhichOneof("object"):
            case "claim":
                key = (change.claim.namespace, change.claim.name)
                self._put_claim(key, Claim.read(change.claim) if present else None)
            case "volume":
                self._put_volume(
                    change.volume.name, Volume.read(change.volume) if present else None
                )
            case "storage_class":
                source = change.storage_class
                self._put_class(source.name, StorageClass.read(source) if present else None)
            case "attach_limits":
                limits = dict(change.attach_limits.limits) if present else {}
                self._limits.set_limits(change.attach_limits.name, limits)
            case "capacity":
                report = Report.read(change.capacity) if present else None
                self._put_capacity((change.capacity.namespace, change.capacity.name), report)
            case "driver":
                self._put_driver(change.driver.name, present and change.driver.reports_capacity)
            case "attachment":
                seen = change.attachment
                attachment = Attachment(seen.node, seen.driver, seen.volume) if present else None
                self._usage.put_attachment(seen.name, attachment)
            case _:
                raise ValueError("the cluster object is empty, or of a kind that is not known here")

    def _put_claim(self, key: ClaimKey, claim: Claim | None) -> None:
        if claim != self._store.claims.get(key):
            with self._usage.following([key]):
                self._store.put_claim(key, claim)
            if claim:
                self._binding.claim_changed(claim)
            self._sleepers.wake(("claim", key))

    def _put_volume(self, name: str, volume: Volume | None) -> None:
        old = self._store.volumes.get(name)
        if volume == old:
            return
        naming = self._store.claims_naming[name]
        with self._usage.following(naming, name):
            self._store.put_volume(name, volume)
        self._binding.volume_changed(name)
        for key in (*naming, old and old.claim, volume and volume.claim):
            self._sleepers.wake(("claim", key))

    def _put_class(self, name: str, storage_class: StorageClass | None) -> None:
        if storage_class == self._store.classes.get(name):
            return
        with self._usage.following(self._usage.users):
            self._store.classes.pop(name, None)
            if storage_class:
                self._store.classes[name] = storage_class
        self._sleepers.wake(("class", name))

    def _put_capacity(self, key: tuple[str, str], report: Report | None) -> None:
        self._binding.capacity.put(key, report)
        if report:
            self._sleepers.wake(("class", report.storage_class))

    def _put_driver(self, name: str, reports_capacity: bool) -> None:
        reporting = self._binding.capacity.reporting
        if reports_capacity:
            reporting.add(name)
        elif name in reporting:
            reporting.remove(name)
            for class_name, storage_class in self._store.classes.items():
                if storage_class.provisioner == name:
                    self._sleepers.wake(("class", class_name))

    def check(self, placed: Mapping[Ask, tuple[Rules, int]]) -> None:
        assert self._promises.keys() <= placed.keys(), "an unplaced pod still holds volumes"
        self._disks.check(placed.values())
        self._usage.check([each for each in placed.values() if each[0].claims or each[0].disks])
        self._binding.check([each for promises in self._promises.values() for each in promises])
