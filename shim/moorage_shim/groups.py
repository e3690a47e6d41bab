"""The watched objects that give gangs their minimum."""

from collections.abc import Callable
from functools import partial

from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import NotFoundError
from moorage_shim.kube.meta import parse_time
from moorage_shim.kube.objects import Pod
from moorage_shim.kube.watch import Watch
from moorage_shim.translate.pod_groups import (
    GROUP_KINDS,
    Group,
    GroupKind,
    GroupRef,
    group_ref,
    pod_group_label,
)
from moorage_shim.translate.topology import notes_in

Source = tuple[GroupKind, str]


class Groups:
    """`requeue` is told the UID of each pod whose group has changed."""

    def __init__(self, client: KubeClient, requeue: Callable[[str], None]) -> None:
        self._client = client
        self._requeue = requeue
        self.watches = {
            kind: Watch(
                client,
                kind.versions[0],
                kind.struct,
                partial(self._on_group, kind),
                optional=True,
                older_versions=kind.versions[1:],
            )
            for kind in GROUP_KINDS
        }
        self._pods: dict[Source, dict[str, None]] = {}
        #: What `read` has found, until the watch catches up.
        self._ahead: dict[Source, Group | None] = {}

    def minimum(self, ref: GroupRef) -> int | None:
        """None if there is no such group."""
        group = self._known(ref.source)
        return group.minimum(ref.part) if group else None

    def topology_notes(self, ref: GroupRef) -> dict[str, str]:
        group = self._known(ref.source)
        return notes_in(group.metadata.annotations) if group else {}

    def created(self, ref: GroupRef) -> float:
        group = self._known(ref.source)
        return parse_time(group.metadata.creation_timestamp) if group else 0

    async def read(self, source: Source) -> Group | None:
        """Ask the API server itself. If the watch is behind, `minimum` follows the answer."""
        kind, key = source
        watch = self.watches[kind]
        watched, known = watch.objects.get(key), self._known(source)
        try:
            group = await self._client.get(watch.kind.path(*key.split("/")), kind.struct)
        except NotFoundError:
            group = None
        if watch.objects.get(key) is watched and _version(group) != _version(known):
            self._ahead[source] = group
            self._requeue_pods(source)
        return group

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        before, after = old and _source_of(old), new and _source_of(new)
        if old and before and before != after:
            del self._pods[before][old.metadata.uid]
            if not self._pods[before]:
                del self._pods[before]
                self._ahead.pop(before, None)
        if new and after:
            self._pods.setdefault(after, {})[new.metadata.uid] = None

    def _known(self, source: Source) -> Group | None:
        return self._ahead.get(source, self.watches[source[0]].objects.get(source[1]))

    def _on_group(self, kind: GroupKind, old: Group | None, new: Group | None) -> None:
        source = kind, next(each.metadata.key for each in (new, old) if each)
        if _version(new) != _version(self._ahead.pop(source, old)):
            self._requeue_pods(source)

    def _requeue_pods(self, source: Source) -> None:
        for uid in self._pods.get(source, ()):
            self._requeue(uid)


def _source_of(pod: Pod) -> Source | None:
    ref = group_ref(pod, pod_group_label(pod.metadata))
    return ref.source if ref else None


def _version(group: Group | None) -> object:
    """Its status changes often, and says nothing that is read here."""
    if group is None:
        return None
    return group.metadata.uid, getattr(group, "spec", None), notes_in(group.metadata.annotations)
