"""The watched state of the cluster. Each change is noted for the core, if one is connected."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar, cast

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_api.v1.constraints_pb2 import ClusterObject
from moorage_api.v1.devices_pb2 import DeviceObject
from moorage_api.v1.workloads_pb2 import WorkloadCommand
from moorage_shim.daemons import Daemons
from moorage_shim.devices.claims import Claims
from moorage_shim.devices.inventory import Inventory
from moorage_shim.finished import Finished
from moorage_shim.groups import Groups
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.meta import Object
from moorage_shim.kube.objects import NAMESPACES, NODES, PODS, Node, Pod, age_order
from moorage_shim.kube.watch import Ending, Watch
from moorage_shim.outcomes import Outcomes
from moorage_shim.owners import Owners
from moorage_shim.stream.changes import Changes
from moorage_shim.translate import cluster as translate
from moorage_shim.translate import storage
from moorage_shim.translate.resource_quotas import RESOURCE_QUOTAS, ResourceQuota, quota_message

T = TypeVar("T")


class Cluster:
    def __init__(self, client: KubeClient) -> None:
        #: By UID, and again by namespace.
        self.pods: dict[str, Pod] = {}
        self._uids: dict[str, dict[str, None]] = {}
        self.changes: Changes | None = None
        self.pod_listeners: list[Callable[[Pod | None, Pod | None], None]] = []
        self.namespace_listeners: list[Callable[[str], None]] = []
        #: Told the path of each claim, volume or node that has changed.
        self.object_listeners: list[Callable[[str], None]] = []

        self.finished = Finished()
        #: Each is the `remember` and the `forget` of an `Ending`.
        self.finished_listeners: list[tuple[Callable[[Pod], bool], Callable[[str], None]]] = [
            (self.finished.remember, self.finished.forget)
        ]
        ending = Ending[Pod](lambda pod: pod.finished, self._on_finished, self._on_finished_gone)
        self.pod_watch = Watch(client, PODS, Pod, self._on_pod, ending=ending)
        self.nodes = Watch(client, NODES, Node, self._on_node)
        self.namespaces = Watch(client, NAMESPACES, Object, self._on_namespace)
        self.owners = Owners(client)
        self.outcomes = Outcomes(self.owners, self._on_outcome)
        self.groups = Groups(client, self.requeue_pod)
        #: By namespace and name.
        self.quotas: dict[str, dict[str, ResourceQuota]] = {}
        self._quotas = Watch(client, RESOURCE_QUOTAS, ResourceQuota, self._on_quota)
        self.priority_classes = Watch(
            client, translate.PRIORITY_CLASSES, translate.PriorityClass, self._on_class
        )
        self.daemons = Daemons(
            client, self.nodes.objects, self.priority_classes.objects, self.requeue_pod
        )
        self._budgets = Watch(client, translate.BUDGETS, translate.Budget, self._on_budget)
        self._storage = {
            each: Watch(client, each.kind, each.struct, partial(self._on_storage, each))
            for each in storage.KINDS
        }
        by_kind = {watch.kind: watch.objects for watch in self._storage.values()}
        self.claims = cast(dict[str, storage.Claim], by_kind[storage.CLAIMS])
        self.volumes = cast(dict[str, storage.Volume], by_kind[storage.VOLUMES])
        self.inventory = Inventory(client, self.nodes.objects, self._put_devices)
        self.resource_claims = Claims(
            client, self.pods, self._put_devices, self.requeue_pod, self._object_changed
        )

    def watches(self) -> list[Watch[Any]]:
        return [
            *(self.pod_watch, self.nodes, self.namespaces, self.priority_classes),
            *(self._budgets, self._quotas, self.daemons.watch),
            *self.groups.watches.values(),
            *self.owners.watches.values(),
            *self._storage.values(),
            *self.inventory.watches,
            *(self.resource_claims.watch, self.resource_claims.templates),
        ]

    def start_snapshot(self) -> Changes:
        """Count everything as changed: a snapshot is only the changes since nothing."""
        self.changes = changes = Changes()
        for name in self.nodes.objects:
            changes.node(name)
        for namespace in self.namespaces.objects.values():
            self._put(namespace, translate.namespace_message(namespace))
        for kind, watch in self._storage.items():
            for each in watch.objects.values():
                self._put(each, kind.translate(each))
        self.inventory.snapshot()
        self.resource_claims.allocations.snapshot()
        for budget in self._budgets.objects.values():
            self._on_budget(None, budget)
        for quota in self._quotas.objects.values():
            self._put_quota(quota, removed=False)
        for pod in sorted(self.pods.values(), key=age_order):
            changes.pod(pod.metadata.uid)
        return changes

    def pods_in(self, namespace: str) -> Iterator[Pod]:
        return (self.pods[uid] for uid in self._uids.get(namespace, ()))

    def requeue_pod(self, uid: str) -> None:
        if self.changes:
            self.changes.pod(uid)

    def requeue_pods(self, namespace: str) -> None:
        for uid in self._uids.get(namespace, ()):
            self.requeue_pod(uid)

    def send_workload(self, key: str, command: WorkloadCommand) -> None:
        if self.changes:
            self.changes.command(key, pb.Command(workload=command))

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        meta = _either(old, new).metadata
        if new is not None:
            self.pods[meta.uid] = new
            if old is None:
                self._uids.setdefault(meta.namespace, {})[meta.uid] = None
        else:
            del self.pods[meta.uid], self._uids[meta.namespace][meta.uid]
            if not self._uids[meta.namespace]:
                del self._uids[meta.namespace]
            if self.changes and old:
                self.changes.ended[meta.uid] = old
        self.requeue_pod(meta.uid)
        self.daemons.on_pod(old, new)
        self.groups.on_pod(old, new)
        self.resource_claims.on_pod(old, new)
        for listener in self.pod_listeners:
            listener(old, new)

    def _on_outcome(self, removal: pb.RemoveApplication) -> None:
        if self.changes:
            self.changes.outcomes[removal.id] = removal
            self.changes.waiting.set()

    def _on_finished(self, pod: Pod) -> bool:
        wanted = [remember(pod) for remember, _ in self.finished_listeners]
        return any(wanted)

    def _on_finished_gone(self, key: str) -> None:
        for _, forget in self.finished_listeners:
            forget(key)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if self.changes and not (old and new and translate.same_for_scheduling(old, new)):
            self.changes.node(name := _either(old, new).metadata.name)
            self.daemons.on_node(name)
        self.inventory.on_node(old, new)
        self._object_changed(NODES.path_of(_either(old, new).metadata))

    def _on_namespace(self, old: Object | None, new: Object | None) -> None:
        namespace = _either(old, new)
        name = namespace.metadata.name
        if self.changes:
            self._put(namespace, translate.namespace_message(namespace), removed=new is None)
            self.changes.namespace(name)
        if old is None:
            self.requeue_pods(name)  # they may have come first, on their own watch
        for listener in self.namespace_listeners:
            listener(name)

    def _on_quota(self, old: ResourceQuota | None, new: ResourceQuota | None) -> None:
        meta = _either(old, new).metadata
        quotas = self.quotas.setdefault(meta.namespace, {})
        if new:
            quotas[meta.name] = new
        else:
            del quotas[meta.name]
        if not quotas:
            del self.quotas[meta.namespace]
        if self.changes and not (old and new and old.spec == new.spec):
            self.changes.quota(meta.namespace)
        self._put_quota(_either(old, new), removed=new is None)

    def _put_quota(self, quota: ResourceQuota, *, removed: bool) -> None:
        if self.changes:
            command = pb.Command(put_namespace_quota=quota_message(quota, removed=removed))
            self.changes.command(("quota", quota.metadata.key), command)

    def _on_class(self, old: Object | None, new: Object | None) -> None:
        if self.changes:
            name = _either(old, new).metadata.name
            for uid, pod in self.pods.items():
                if pod.spec.priority_class_name == name:
                    self.changes.pod(uid)

    def _on_budget(self, old: translate.Budget | None, new: translate.Budget | None) -> None:
        if self.changes:
            budget = _either(old, new)
            message = translate.budget_message(budget, removed=new is None)
            self.changes.command(("budget", budget.metadata.key), pb.Command(put_budget=message))

    def _on_storage(
        self, kind: storage.StorageKind, old: Object | None, new: Object | None
    ) -> None:
        source = _either(old, new)
        if self.changes:
            self._put(source, kind.translate(source), removed=new is None)
        if isinstance(source, storage.Claim | storage.Volume):
            self._object_changed(kind.kind.path_of(source.metadata))

    def _object_changed(self, path: str) -> None:
        for listener in self.object_listeners:
            listener(path)

    def _put_devices(self, change: DeviceObject) -> None:
        if self.changes:
            kind = change.WhichOneof("object")
            name = (
                change.allocation.key if kind == "allocation" else getattr(change, kind or "").name
            )
            self.changes.command((kind, name), pb.Command(put_device_object=change))

    def _put(self, source: Object, message: ClusterObject, *, removed: bool = False) -> None:
        if self.changes:
            message.removed = removed
            key = message.WhichOneof("object"), source.metadata.key
            self.changes.command(key, pb.Command(put_object=message))


def _either(old: T | None, new: T | None) -> T:
    present = new or old
    assert present is not None
    return present
