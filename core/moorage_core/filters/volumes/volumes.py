"""Keeps the volume rules up to date, and asks them in kube-scheduler's order."""

from collections.abc import Hashable, Iterator

from moorage_api.v1 import constraints_pb2 as pb
from moorage_core.filters.bits import Refusal
from moorage_core.filters.filter import Filter
from moorage_core.filters.nodes import NodeIndex
from moorage_core.filters.requeue import Waiters
from moorage_core.filters.volumes import attach_limits, claims, disks, single_pod, zones
from moorage_core.filters.volumes.binding import NO_PROVISIONER, Assumption, Binding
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
from moorage_core.model import Ask, Labels
from moorage_core.model.constraints import Rules


class Volumes(Filter):
    remedy = "Check that its claims are bound, and can attach where there is room."

    def __init__(self, nodes: NodeIndex, waiters: Waiters) -> None:
        self._nodes = nodes
        self._waiters = waiters
        self._store = Store()
        self._disks = disks.Disks(waiters)
        self._limits = attach_limits.AttachLimits(nodes, waiters)
        self._usage = Usage(self._store, self._limits)
        self._binding = Binding(nodes, self._store, waiters)
        self._assumptions: dict[Ask, tuple[Assumption, ...]] = {}
        self._lifted: dict[tuple[Ask, int], tuple[Assumption, ...]] = {}
        self._tentative: set[Ask] = set()

    def applies(self, rules: Rules) -> bool:
        return bool(rules.claims or rules.disks)

    def obstacle(self, rules: Rules) -> str:
        """Why the pod's claims rule out every node, or an empty string."""
        return next(filter(None, (claims.obstacle(self._store, use) for use in rules.claims)), "")

    def refusals(self, rules: Rules, pod: Labels) -> Iterator[Refusal]:
        if cause := self.obstacle(rules):
            yield cause, -1
            return
        yield from self._disks.refusals(rules, pod)
        yield single_pod.REASON, single_pod.refused(self._store, rules, self._usage.users)
        yield attach_limits.REASON, self._limits.refused(set(self._usage.slots(rules)))
        yield from self._binding.refusals(self._claims(rules))
        for use in rules.claims:
            claim = self._store.claims[use.key]
            # kube-scheduler reads no zone labels for a generic ephemeral volume.
            if claim.bound and not use.owner_uid:
                yield zones.REASON, zones.refused(self._nodes, self._store.volumes[claim.volume])

    def topics(self, rules: Rules, pod: Labels) -> Iterator[Hashable]:
        yield from self._disks.obstacles(rules)
        yield from (("claim", use.key) for use in rules.claims)
        for claim in self._claims(rules):
            if not claim.bound:
                yield "class", claim.wants.storage_class
        for slot in self._usage.slots(rules):
            yield from (slot, ("driver", slot.driver))

    def conflicts(self, pod: Ask, reserved: Ask, nodes: int) -> int:
        """They may compete for a node's attachments, for a claim, or for a class's volumes."""
        ours, theirs = pod.shape.rules, reserved.shape.rules
        if self._contested(ours) & self._contested(theirs):
            return -1
        drivers = {slot.driver for slot in self._usage.slots(ours)}
        if any(slot.driver in drivers for slot in self._usage.slots(theirs)):
            return nodes
        return self._disks.conflicts(pod, reserved, nodes)

    def _contested(self, rules: Rules) -> set[Hashable]:
        contested: set[Hashable] = set()
        for claim in self._claims(rules):
            if not claim.bound or "ReadWriteOncePod" in claim.wants.access_modes:
                contested.add(claim.key)
            storage_class = self._store.classes.get(claim.wants.storage_class)
            if not claim.bound and storage_class and storage_class.provisioner in NO_PROVISIONER:
                contested.add(claim.wants.storage_class)
        return contested

    def add_pod(self, ask: Ask, index: int) -> Iterator[pb.VolumeChoice]:
        rules = ask.shape.rules
        self._disks.add_pod(ask, index)
        self._usage.count(rules, index, 1)
        self._assume(ask, rules, index)
        for each in self._assumptions.get(ask, ()):
            namespace, name = each.claim
            yield pb.VolumeChoice(
                namespace=namespace, claim=name, claim_uid=each.claim_uid, volume=each.volume
            )

    def remove_pod(self, ask: Ask, index: int) -> None:
        rules = ask.shape.rules
        self._disks.remove_pod(ask, index)
        self._usage.count(rules, index, -1)
        self._withdraw(ask, index)
        for use in rules.claims:
            if use.key not in self._usage.users:
                self._waiters.requeue(("claim", use.key))

    def _assume(self, ask: Ask, rules: Rules, index: int) -> None:
        assumptions = self._lifted.pop((ask, index), None)
        if assumptions is None:
            assumptions = () if ask.running else self._binding.assume(self._claims(rules), index)
            if self._waiters.muted:
                self._tentative.add(ask)
        if assumptions:
            self._assumptions[ask] = assumptions

    def _withdraw(self, ask: Ask, index: int) -> None:
        """In a transaction it keeps its assumptions: the binder may be acting on them."""
        assumptions = self._assumptions.pop(ask, ())
        if self._waiters.muted and ask not in self._tentative:
            self._lifted[ask, index] = assumptions
            return
        self._tentative.discard(ask)
        for assumption in assumptions:
            self._binding.withdraw(assumption)

    def commit(self, ask: Ask) -> None:
        rules = ask.shape.rules
        for slot in self._usage.slots(rules):
            self._waiters.requeue(slot)
        if ask in self._assumptions:
            for claim in self._claims(rules):
                self._waiters.requeue(("class", claim.wants.storage_class))

    def end_transaction(self) -> None:
        """Withdraw the assumptions of any pod that was not put back after all."""
        self._tentative.clear()
        while self._lifted:
            for assumption in self._lifted.popitem()[1]:
                self._binding.withdraw(assumption)

    def _claims(self, rules: Rules) -> list[Claim]:
        keys = dict.fromkeys(use.key for use in rules.claims)
        return [self._store.claims[key] for key in keys if key in self._store.claims]

    def node_changed(self, name: str) -> None:
        self._limits.refile(name)

    def put_object(self, change: pb.ClusterObject) -> bool:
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
                return False
        return True

    def _put_claim(self, key: ClaimKey, claim: Claim | None) -> None:
        if claim != self._store.claims.get(key):
            with self._usage.following([key]):
                self._store.put_claim(key, claim)
            if claim:
                self._binding.claim_changed(claim)
            self._waiters.requeue(("claim", key))

    def _put_volume(self, name: str, volume: Volume | None) -> None:
        old = self._store.volumes.get(name)
        if volume == old:
            return
        naming = self._store.claims_naming[name]
        with self._usage.following(naming, name):
            self._store.put_volume(name, volume)
        self._binding.volume_changed(name)
        for key in (*naming, old and old.claim, volume and volume.claim):
            self._waiters.requeue(("claim", key))

    def _put_class(self, name: str, storage_class: StorageClass | None) -> None:
        if storage_class == self._store.classes.get(name):
            return
        with self._usage.following(self._usage.users):
            self._store.classes.pop(name, None)
            if storage_class:
                self._store.classes[name] = storage_class
        self._waiters.requeue(("class", name))

    def _put_capacity(self, key: tuple[str, str], report: Report | None) -> None:
        self._binding.capacity.put(key, report)
        if report:
            self._waiters.requeue(("class", report.storage_class))

    def _put_driver(self, name: str, reports_capacity: bool) -> None:
        reporting = self._binding.capacity.reporting
        if reports_capacity:
            reporting.add(name)
        elif name in reporting:
            reporting.remove(name)
            for class_name, storage_class in self._store.classes.items():
                if storage_class.provisioner == name:
                    self._waiters.requeue(("class", class_name))
