"""Which pods are queued, and under which Workload. It keeps the guard's verdict on each pod."""

from collections.abc import Callable, Iterable, Mapping
from typing import cast

from moorage_shim.held import HeldError
from moorage_shim.kube.meta import Kind, Meta, Object
from moorage_shim.kube.objects import Pod
from moorage_shim.plugin import Host
from moorage_shim.workloads.api import names
from moorage_shim.workloads.api.workload import Workload
from moorage_shim.workloads.kinds import is_of_pods
from moorage_shim.workloads.kinds.pod_job import PodJob, PodOwner, started_under
from moorage_shim.workloads.members import Members
from moorage_shim.workloads.queued_pods.ancestors import MAX_REMEMBERED, Ancestors, Source
from moorage_shim.workloads.queued_pods.assembly import Assembly, Entry
from moorage_shim.workloads.queued_pods.guard import Guard, PartOf, Slot, Unknown, Verdict
from moorage_shim.workloads.queued_pods.leftovers import Leftovers
from moorage_shim.workloads.settings import Settings
from moorage_shim.workloads.view import View

HELD = "WaitingForAdmission"


class PodIndex:
    """`wake` gets the key of each Workload that a change concerns, also of one yet to be made."""

    def __init__(
        self,
        host: Host,
        settings: Settings,
        view: View,
        members: Members,
        workloads: Mapping[str, Workload],
        sources: Iterable[Source],
        wake: Callable[[str], None],
    ) -> None:
        self._host, self._members, self._workloads, self._wake = host, members, workloads, wake
        self._owned: dict[str, str] = {}
        self._guard = Guard(host, settings, view, members, workloads, self._owned)
        self._jobs = Assembly(self._guard)
        self.ancestors = Ancestors(host.client, sources, self.review)
        self.leftovers = Leftovers(host)
        #: By UID, like all of these.
        self._slots: dict[str, Entry] = {}
        self._held: dict[str, PartOf | Unknown] = {}
        #: But this is by key. The pod watch keeps no finished pod.
        self._finished: dict[str, Pod] = {}
        #: The controllers above which nothing names a queue. Their pods are spared the walk.
        self._plain: set[str] = set()
        #: Until then the owners may not be listed, and no pod is judged.
        self._begun = False

    def begin(self) -> None:
        """Judge every pod afresh. Call it before the first snapshot that has Workloads."""
        self._begun = True
        self._plain.clear()
        for uid in [*self._slots, *self._held]:
            self._file(uid, None, None)
        self._list_groups(self._jobs.owners.values())
        for pod in (*self._host.pods.values(), *self._finished.values()):
            self._judge(pod, first=True)

    # What the reconciler asks

    def job_of(self, workload: Workload) -> PodJob | None:
        meta = workload.metadata
        return self._jobs.job(meta.key, workload) if is_of_pods(meta) else None

    def awaiting(self, key: str) -> PodJob | None:
        """The job that should get a Workload of this key."""
        job = self._jobs.job(key, None)
        return job if job and job.is_wanted() else None

    def without_workload(self) -> list[str]:
        return [key for key in self._jobs.all_keys() if key not in self._workloads]

    def waiting_under(self, key: str) -> list[Pod]:
        return [one.pod for one in self._jobs.entries(key) if one.slot.kind]

    # What the controller asks

    def is_queued(self, uid: str) -> bool:
        return uid in self._slots

    def awaits_start(self, uid: str) -> bool:
        entry = self._slots.get(uid)
        return entry is not None and started_under(entry.pod) != entry.slot.workload

    def check(self, pod: Pod, *, is_member: bool, has_crd: bool) -> None:
        """Raises if a pod that has no node may not get one."""
        uid = pod.metadata.uid
        if pod.spec.node_name:
            return
        if (entry := self._slots.get(uid)) and (self.awaits_start(uid) or not is_member):
            if not has_crd:
                raise HeldError(HELD, "It names a queue, but Workloads cannot be listed")
            raise HeldError(HELD, f"Its Workload {entry.slot.workload} has not been admitted")
        held = None if is_member else self._held.get(uid)
        if isinstance(held, Unknown):
            raise HeldError("", "its owners or its namespace have not been seen yet")
        if held and has_crd:
            raise HeldError(HELD, "Its job has not been admitted")

    # What the watches report

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new and self._begun:
            if not self._is_plain(new, old):
                self._judge(new, first=old is None)
        elif old and not new and self._finished.get(old.metadata.key) is not old:
            self._file(old.metadata.uid, None, None)
            self.leftovers.forget(old.metadata.key)

    def on_finished(self, pod: Pod) -> bool:
        """Returns whether it is kept until `on_finished_gone`."""
        meta = pod.metadata
        known = meta.uid in self._slots or names.MANAGED in meta.labels
        if not (known or names.MANAGED in meta.finalizers):
            return False
        self._finished[meta.key] = pod
        if self._begun:
            self._judge(pod, first=meta.uid not in self._slots)
        return True

    def on_finished_gone(self, key: str) -> None:
        if pod := self._finished.pop(key, None):
            self._file(pod.metadata.uid, None, None)
            self.leftovers.forget(key)

    def on_workload(self, old: Workload | None, new: Workload | None) -> None:
        workload = cast(Workload, new or old)
        meta, owner = workload.metadata, workload.metadata.controller
        if owner and owner.kind == "Pod" and is_of_pods(meta):
            if new:
                self._owned[owner.uid] = meta.name
            elif self._owned.get(owner.uid) == meta.name:
                del self._owned[owner.uid]
        if old and not new:
            self._jobs.forget(old)
            self._wake(meta.key)
        if old and old.status.reservation and not (new and new.status.reservation):
            for pod in self.waiting_under(meta.key):
                self.review(pod.metadata.uid)

    def on_pod_owner(self, old: PodOwner | None, new: PodOwner | None) -> None:
        for key in self._jobs.put_owner(old, new):
            self._wake(key)
        if self._begun and new and not (old and _spec_of(old.metadata) == _spec_of(new.metadata)):
            self._list_groups([new])
        self.on_ancestor(cast(PodOwner, new or old).API, old, new)

    def on_ancestor(self, api: Kind, old: Object | None, new: Object | None) -> None:
        if old and new and _queueing(old.metadata) != _queueing(new.metadata):
            self.ancestors.forget(api, new.metadata)
            self.on_namespace(new.metadata.namespace)

    def on_job(self, api: Kind, old: Object | None, new: Object | None) -> None:
        """Such a watch shows a label that is taken off as a removal."""
        if not old:
            self._plain.clear()
        elif not new:
            self.ancestors.forget(api, old.metadata)
        self.on_ancestor(api, old, new)

    def on_namespace(self, name: str) -> None:
        self._plain.clear()
        if self._begun:
            owners = self._jobs.owners.values()
            self._list_groups([one for one in owners if one.metadata.namespace == name])
            for pod in self._host.pods_in(name):
                self.review(pod.metadata.uid)

    def review(self, uid: str) -> None:
        """Something that the verdict on this pod depends on may have changed."""
        if self._begun and (pod := self._host.pods.get(uid)) and not pod.spec.node_name:
            self._judge(pod, first=False)
            self._host.requeue_pod(uid)

    # The details

    def _list_groups(self, owners: Iterable[PodOwner]) -> None:
        for owner in owners:
            for key in self._jobs.list_groups(owner):
                self._wake(key)

    def _is_plain(self, pod: Pod, old: Pod | None) -> bool:
        """A quick yes for most pods. False only means that the pod must be judged."""
        meta, spec = pod.metadata, pod.spec
        if meta.uid in self._slots or meta.uid in self._held or spec.scheduling_gates:
            return False
        if meta.finalizers or (old and (old.metadata.finalizers or old.spec.scheduling_gates)):
            return False
        if old and spec.node_name:
            return True
        if self._guard.may_be_asked(meta):
            return False
        return all(one.uid in self._plain for one in meta.owner_references if one.controller)

    def _judge(self, pod: Pod, *, first: bool) -> None:
        uid, spec = pod.metadata.uid, pod.spec
        entry = self._slots.get(uid)
        if entry and (spec.node_name or pod.finished or started_under(pod) == entry.slot.workload):
            verdict: Verdict = entry.slot
        elif (spec.node_name or pod.finished) and (name := started_under(pod)):
            verdict = Slot(None, name) if first else None
        else:
            verdict = self._verdict(pod) if first or not spec.node_name else None
        if isinstance(verdict, PartOf) and not pod.finished:
            self._members.add_claim(pod, verdict.owner)
        if verdict or entry or uid in self._held:
            self._file(uid, pod, verdict)
        self.leftovers.on_pod(pod, keeps_gates=isinstance(verdict, Slot | Unknown))

    def _verdict(self, pod: Pod) -> Verdict:
        meta = pod.metadata
        if names.MANAGED not in meta.labels and self._members.has_workload(meta.uid):
            return None
        # No request is made for a pod that could be bound whatever the answer.
        ours = pod.spec.scheduler_name in self._host.scheduler_names or pod.spec.scheduling_gates
        matters = (ours or names.QUEUE_LABEL in meta.labels) and self._host.serves(meta.namespace)
        chain = self.ancestors.of(meta, ask=(ask := bool(matters and not pod.spec.node_name)))
        # The pods of a deleted owner are about to go too, and must not run meanwhile.
        if chain.broken and (entry := self._slots.get(meta.uid)):
            return entry.slot
        if chain.broken and isinstance(held := self._held.get(meta.uid), PartOf):
            return held
        if chain.unseen and meta.uid in self._slots:
            return self._slots[meta.uid].slot
        if chain.unseen and meta.uid in self._held:
            return self._held[meta.uid]
        verdict = self._guard.verdict(pod, chain)
        if ask and chain.references and not (verdict or self._guard.may_be_asked(meta)):
            if len(self._plain) >= MAX_REMEMBERED:
                self._plain.clear()
            self._plain.add(chain.references[0].uid)
        return verdict

    def _file(self, uid: str, pod: Pod | None, verdict: Verdict) -> None:
        self._held.pop(uid, None)
        if before := self._slots.pop(uid, None):
            self._jobs.remove(before)
            self._wake(before.key)
        if pod and isinstance(verdict, Slot):
            self._slots[uid] = entry = Entry.of(pod, verdict, before)
            self._jobs.add(entry, self._workloads.get(entry.key))
            self._wake(entry.key)
        elif pod and isinstance(verdict, PartOf | Unknown) and not pod.spec.node_name:
            self._held[uid] = verdict


def _spec_of(meta: Meta) -> tuple[object, ...]:
    """It stays the same through a change of status."""
    return meta.generation, meta.deletion_timestamp, meta.labels, meta.annotations, meta.controller


def _queueing(meta: Meta) -> tuple[object, ...]:
    labels = meta.labels
    return labels.get(names.QUEUE_LABEL), labels.get(names.PRIORITY_CLASS_LABEL), meta.controller
