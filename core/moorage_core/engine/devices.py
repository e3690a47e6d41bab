"""Devices come, change and go, and with them what nodes have and what pods count as."""

from dataclasses import dataclass

from moorage_api.v1 import devices_pb2 as pb
from moorage_core.actions.allocate import Allocate
from moorage_core.cluster.cluster import Cluster
from moorage_core.engine.nodes import Nodes
from moorage_core.engine.pods import Pods
from moorage_core.filters.devices.objects import ATTACHED
from moorage_core.jobs.jobs import Jobs
from moorage_core.jobs.workload import Workload
from moorage_core.model.errors import Refusal


@dataclass(slots=True, eq=False)
class Devices:
    _cluster: Cluster
    _jobs: Jobs
    _allocate: Allocate
    _nodes: Nodes
    _pods: Pods

    def put(self, change: pb.DeviceObject) -> None:
        try:
            if change.HasField("allocation"):
                self._store(change.allocation, change.removed)
            else:
                self._follow(self._cluster.filters.devices.put(change))
        except ValueError as error:
            raise Refusal(str(error)) from None

    def recount(self) -> None:
        """What a claim counts as follows from all the devices that it could get."""
        cluster = self._cluster
        cluster.changes.devices = False
        if not cluster.filters.devices.counting.update():
            return
        if outdated := cluster.shapes.retire_outdated():
            self._allocate.retract()
            for ask in [ask for ask in cluster.partition.asks.values() if ask.shape in outdated]:
                self._pods.recount(ask)
        for job in self._jobs.of.values():
            if isinstance(job, Workload):
                job.count_devices()
            self._jobs.changed[job] = None

    def _follow(self, places: list[str]) -> None:
        by_name = self._cluster.nodes.by_name
        for name in by_name if ATTACHED in places else dict.fromkeys(places):
            if node := by_name.get(name):
                self._nodes.follow(node)
                for ask in [ask for ask in node.asks.values() if ask.shape.rules.device_claims]:
                    self._pods.recount(ask)
        self._cluster.changes.devices = True

    def _store(self, message: pb.DeviceAllocation, removed: bool) -> None:
        cluster, devices = self._cluster, self._cluster.filters.devices
        allocations = devices.store(message, removed)
        ids = dict.fromkeys(result.device for each in allocations for result in each.results)
        was_taken = removed or len(allocations) > 1
        for device in filter(None, map(devices.inventory.device, ids)):
            if node := cluster.nodes.by_name.get(device.place):
                cluster.nodes.changed(node)
                self._allocate.node_changed(node)
                if was_taken:
                    cluster.changes.grown[node] = None
                    cluster.changes.version += 1
        for key in () if removed else message.reserved_for:
            if (ask := cluster.partition.asks.get(key)) and ask.binding:
                self._pods.recount(ask)
