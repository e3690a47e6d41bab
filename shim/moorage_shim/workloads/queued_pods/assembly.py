"""Keeps queued pods and their owners by Workload, and puts a `PodJob` together from them."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from moorage_shim.kube.meta import Meta
from moorage_shim.kube.objects import Pod, PodTemplate, age_order
from moorage_shim.workloads.api import names
from moorage_shim.workloads.api.names import QUEUE_LABEL
from moorage_shim.workloads.api.workload import Workload
from moorage_shim.workloads.kinds import POD_OWNERS
from moorage_shim.workloads.kinds.pod import ROLE_HASH, GroupOfPods, SinglePod, role_of, success_of
from moorage_shim.workloads.kinds.pod_job import (
    MAIN,
    OwnedPods,
    PodJob,
    PodOwner,
    is_live,
    started_under,
)
from moorage_shim.workloads.pods import Member
from moorage_shim.workloads.queued_pods.guard import Guard, Slot

_OWNED = {kind.KIND: kind.JOB for kind in POD_OWNERS}


class Entry(NamedTuple):
    pod: Pod
    slot: Slot
    key: str
    #: Its pod set, unless its owner says.
    role: str

    @classmethod
    def of(cls, pod: Pod, slot: Slot, before: "Entry | None") -> "Entry":
        meta, role = pod.metadata, MAIN
        if started_under(pod) == slot.workload:
            role = meta.labels[names.POD_SET_LABEL]
        elif before and before.slot == slot:
            role = before.role
        elif slot.kind is GroupOfPods:
            role = meta.annotations.get(ROLE_HASH) or role_of(pod.spec)
        return cls(pod, slot, f"{meta.namespace}/{slot.workload}", role)

    @property
    def labels(self) -> dict[str, str]:
        return {**self.pod.metadata.labels, **self.slot.labels}


class Assembly:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        #: By UID.
        self.owners: dict[str, PodOwner] = {}
        self._keys_of: dict[str, list[str]] = {}
        self._with_pods: dict[str, Counter[str]] = {}
        #: By the UID of a Workload, what is to be added to its record of successes.
        self._successes: dict[str, set[str]] = {}
        #: By the key of the Workload.
        self._entries: dict[str, dict[str, Entry]] = {}
        self._listed_by: dict[str, str] = {}

    def add(self, entry: Entry, workload: Workload | None) -> None:
        self._entries.setdefault(entry.key, {})[entry.pod.metadata.uid] = entry
        if uid := entry.slot.owner_uid:
            self._with_pods.setdefault(uid, Counter())[entry.key] += 1
        if workload and entry.pod.did_its_work:
            known = self._successes.setdefault(workload.metadata.uid, set())
            known.add(success_of(entry.pod, entry.role))

    def remove(self, entry: Entry) -> None:
        del self._entries[entry.key][entry.pod.metadata.uid]
        if not self._entries[entry.key]:
            del self._entries[entry.key]
        if uid := entry.slot.owner_uid:
            keys = self._with_pods[uid]
            keys[entry.key] -= 1
            if not keys[entry.key]:
                del keys[entry.key]
            if not keys:
                del self._with_pods[uid]

    def forget(self, workload: Workload) -> None:
        self._successes.pop(workload.metadata.uid, None)

    def entries(self, key: str) -> list[Entry]:
        return sorted(self._entries.get(key, {}).values(), key=lambda one: age_order(one.pod))

    def put_owner(self, old: PodOwner | None, new: PodOwner | None) -> list[str]:
        """Returns the keys of one that has gone. For any other, call `list_groups` next."""
        if new:
            self.owners[new.metadata.uid] = new
        elif old:
            del self.owners[old.metadata.uid]
            return [*self._unlist(old.metadata.uid), *self._with_pods.get(old.metadata.uid, ())]
        return []

    def list_groups(self, owner: PodOwner) -> list[str]:
        """Returns the keys that this concerns."""
        meta, kind, guard = owner.metadata, type(owner), self._guard
        before = self._unlist(meta.uid)
        named = (guard.workload_name(kind, meta, group) for group in owner.groups())
        keys = [f"{meta.namespace}/{name}" for name in named if guard.takes(kind, meta, name)]
        if keys:
            self._keys_of[meta.uid] = keys
            self._listed_by.update(dict.fromkeys(keys, meta.uid))
        return [*keys, *before, *self._with_pods.get(meta.uid, ())]

    def all_keys(self) -> Iterable[str]:
        return {**self._listed_by, **self._entries}.keys()

    def job(self, key: str, workload: Workload | None) -> PodJob | None:
        entries = self.entries(key)
        uid = self._listed_by.get(key) or next(
            filter(None, (e.slot.owner_uid for e in entries)), ""
        )
        kind: type[PodJob] | None = self.owners[uid].JOB if uid in self.owners else None
        if workload:
            references = [one for one in workload.metadata.owner_references if one.kind in _OWNED]
            uid = uid or next((one.uid for one in references), "")
            kind = kind or _kind_of(workload, [_OWNED[one.kind] for one in references])
        kind = kind or next(filter(None, (one.slot.kind for one in entries)), None)
        if kind is None:
            return None
        if issubclass(kind, OwnedPods):
            return self._owned(kind, key, workload, entries, self.owners.get(uid))
        return self._loose(kind, key, workload, entries)

    def _owned(
        self,
        kind: type[OwnedPods],
        key: str,
        workload: Workload | None,
        entries: list[Entry],
        owner: PodOwner | None,
    ) -> PodJob | None:
        name, source = key.partition("/")[2], owner or workload
        if source is None:
            return None
        meta = source.metadata
        queue = self._guard.view.queue_of(meta) if owner else ""
        if owner and (meta.deletion_timestamp or not self._guard.takes(type(owner), meta, name)):
            owner = None
        members = [
            Member(pod, owner.pod_set_of(pod.metadata) if owner and slot.kind else role)
            for pod, slot, _, role in entries
            if slot.kind in (None, kind)
        ]
        return kind(
            metadata=_described(meta, meta.labels | {QUEUE_LABEL: queue}, workload),
            name=name,
            workload=workload,
            members=members,
            strangers=[one.pod for one in entries if one.slot.kind not in (None, kind)],
            owner=owner,
            listed=key in self._listed_by,
        )

    def _loose(
        self, kind: type[PodJob], key: str, workload: Workload | None, entries: list[Entry]
    ) -> PodJob:
        name = key.partition("/")[2]
        first = next((one for one in entries if is_live(one.pod)), entries[0] if entries else None)
        if first:
            meta = _described(first.pod.metadata, first.labels, workload)
        else:
            assert workload
            meta = _described(workload.metadata, {}, workload)
        if first and kind is SinglePod:
            own = first.pod.metadata
            meta.creation_timestamp = own.creation_timestamp
            meta.deletion_timestamp = own.deletion_timestamp
        job = kind(metadata=meta, name=name, workload=workload)
        queue = meta.labels[QUEUE_LABEL]
        if workload and job.holds_quota:
            queue = workload.spec.queue_name
        pod_sets = _pod_sets(workload, entries) if workload else None
        for one in entries:
            role = one.role if pod_sets is None else pod_sets.get(one.pod.metadata.uid)
            waits = is_live(one.pod) and not (one.pod.spec.node_name or job.has_started(one.pod))
            if role and not (waits and one.labels.get(QUEUE_LABEL, "") != queue):
                job.members.append(Member(one.pod, role))
            elif is_live(one.pod):
                job.strangers.append(one.pod)
        if workload and isinstance(job, GroupOfPods):
            job.count_successes(self._successes.get(workload.metadata.uid, ()))
        return job

    def _unlist(self, uid: str) -> list[str]:
        keys = self._keys_of.pop(uid, [])
        for key in keys:
            self._listed_by.pop(key, None)
        return keys


def _kind_of(workload: Workload, of_owners: list[type[OwnedPods]]) -> type[PodJob]:
    if of_owners:
        return of_owners[0]
    if names.GROUP_WORKLOAD not in workload.metadata.annotations:
        return SinglePod
    is_orphan = names.JOB_UID_LABEL in workload.metadata.labels
    return POD_OWNERS[0].JOB if is_orphan else GroupOfPods


def _described(meta: Meta, labels: dict[str, str], workload: Workload | None) -> Meta:
    """It has no version, since nothing is written to it."""
    queue = labels.get(QUEUE_LABEL) or (workload.spec.queue_name if workload else "")
    return replace(
        meta,
        labels=labels | {QUEUE_LABEL: queue},
        resource_version="",
        deletion_timestamp=None,
        creation_timestamp=(workload.metadata if workload else meta).creation_timestamp,
    )


def _pod_sets(workload: Workload, entries: list[Entry]) -> dict[str, str]:
    """By pod UID. Kueue names the pod sets by a hash of its own, so shapes are compared too."""
    by_role = {one.name: one.name for one in workload.spec.pod_sets}
    if any(one.role not in by_role for one in entries):
        for pod_set in workload.spec.pod_sets:
            with suppress(msgspec.ValidationError):
                template = msgspec.json.decode(pod_set.template, type=PodTemplate)
                by_role.setdefault(role_of(template.spec), pod_set.name)
    return {one.pod.metadata.uid: by_role[one.role] for one in entries if one.role in by_role}
