"""Which claims and attachments are on which nodes, and the attach slot that each one takes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from moorage_core.filters.bits import bump
from moorage_core.filters.groups import Groups
from moorage_core.filters.volumes.attach_limits import AttachLimits, Slot
from moorage_core.filters.volumes.objects import Attachment, ClaimKey, Store
from moorage_core.model.constraints import Rules


class Usage:
    def __init__(self, store: Store, limits: AttachLimits) -> None:
        self.users: dict[ClaimKey, dict[int, int]] = {}
        """For each claim in use, the number of its pods on each node."""
        self._store = store
        self._limits = limits
        self._attachments: dict[str, Attachment] = {}
        self._attachments_of: Groups[str, str] = Groups()

    def slots(self, rules: Rules) -> list[Slot]:
        claimed = (self._claim_slot(use.key) for use in rules.claims)
        inline = (Slot(disk.driver, disk.handle) for disk in rules.disks if disk.driver)
        return [*filter(None, claimed), *inline]

    def count(self, rules: Rules, index: int, step: int) -> None:
        for use in rules.claims:
            bump(self.users.setdefault(use.key, {}), index, step)
            if not self.users[use.key]:
                del self.users[use.key]
        for slot in self.slots(rules):
            self._limits.count_pod(slot, index, step)

    def put_attachment(self, name: str, attachment: Attachment | None) -> None:
        if attachment == self._attachments.get(name):
            return
        if old := self._attachments.pop(name, None):
            self._attachments_of.remove(old.volume, name)
            self._count_attachment(old, self._attachment_slot(old), -1)
        if attachment:
            self._attachments[name] = attachment
            self._attachments_of.add(attachment.volume, name)
            self._count_attachment(attachment, self._attachment_slot(attachment), 1)

    @contextmanager
    def following(self, claims: Iterable[ClaimKey], volume: str | None = None) -> Iterator[None]:
        """Around a change of the store: move what uses these claims, or volume, to its new slot."""
        used = {key: self._claim_slot(key) for key in claims if key in self.users}
        names = [] if volume is None else self._attachments_of[volume]
        attached = [
            (a, self._attachment_slot(a)) for a in map(self._attachments.__getitem__, names)
        ]
        yield
        for key, old in used.items():
            if (new := self._claim_slot(key)) != old:
                self._count_users(key, new, 1)
                self._count_users(key, old, -1)
        for attachment, old in attached:
            self._count_attachment(attachment, self._attachment_slot(attachment), 1)
            self._count_attachment(attachment, old, -1)

    def _count_users(self, key: ClaimKey, slot: Slot | None, sign: int) -> None:
        if slot:
            for index, pods in self.users[key].items():
                self._limits.count_pod(slot, index, sign * pods)

    def _count_attachment(self, attachment: Attachment, slot: Slot | None, step: int) -> None:
        if slot:
            self._limits.count_attachment(slot, attachment.node, step)

    def _claim_slot(self, key: ClaimKey) -> Slot | None:
        claim = self._store.claims.get(key)
        if claim is None:
            return None
        if volume := self._store.volumes.get(claim.volume):
            return Slot(volume.driver, volume.handle) if volume.driver else None
        # A volume that is yet to be made has no handle, so the claim's name stands in.
        storage_class = self._store.classes.get(claim.wants.storage_class)
        return Slot(storage_class.driver, f"claim {key}") if storage_class else None

    def _attachment_slot(self, attachment: Attachment) -> Slot | None:
        volume = self._store.volumes.get(attachment.volume)
        if volume and volume.driver and not volume.migrated:
            return Slot(attachment.driver, volume.handle)
        return None
