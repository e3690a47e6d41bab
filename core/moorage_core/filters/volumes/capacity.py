"""Rule: a driver that reports its capacity has room, in reach of the node, for a new volume."""

from moorage_api.v1 import constraints_pb2 as pb
from moorage_core.filters import node_affinity
from moorage_core.filters.bits import NodeCounter
from moorage_core.filters.nodes import NodeIndex
from moorage_core.filters.volumes.objects import Claim, StorageClass
from moorage_core.model.selectors import Selector, Value, read_selector

REASON = "node(s) did not have enough free storage"
REMEMBERED_SIZES = 64


class Report(Value, frozen=True):
    storage_class: str
    nodes: Selector
    size: int

    @classmethod
    def read(cls, source: pb.StorageCapacity) -> "Report | None":
        """None for a report that offers nothing."""
        if not source.HasField("nodes") or not source.HasField("bytes"):
            return None
        return cls(source.storage_class, read_selector(source.nodes.requirements), source.bytes)


class Capacity:
    def __init__(self, nodes: NodeIndex) -> None:
        self.reporting: set[str] = set()
        """The drivers that report their capacity."""
        self._nodes = nodes
        self._reports: dict[tuple[str, str], Report] = {}
        self._rooms: dict[tuple[str, int], NodeCounter] = {}
        self._version = nodes.version

    def put(self, key: tuple[str, str], report: Report | None) -> None:
        old = self._reports.pop(key, None)
        if report:
            self._reports[key] = report
        self._drop_stale()
        for (storage_class, size), room in self._rooms.items():
            if old and _serves(old, storage_class, size):
                room.decrement(node_affinity.with_labels(self._nodes, old.nodes))
            if report and _serves(report, storage_class, size):
                room.increment(node_affinity.with_labels(self._nodes, report.nodes))

    def enough(self, claim: Claim, storage_class: StorageClass) -> int:
        """The nodes that have room for the claim's volume."""
        if storage_class.provisioner not in self.reporting:
            return -1
        self._drop_stale()
        key = (claim.wants.storage_class, claim.wants.size)
        if key not in self._rooms:
            if len(self._rooms) >= REMEMBERED_SIZES:
                del self._rooms[next(iter(self._rooms))]
            self._rooms[key] = self._count(*key)
        return self._rooms[key].positive()

    def _count(self, storage_class: str, size: int) -> NodeCounter:
        """For each node, how many reports in its reach have room for this size."""
        room = NodeCounter()
        for report in self._reports.values():
            if _serves(report, storage_class, size):
                room.increment(node_affinity.with_labels(self._nodes, report.nodes))
        return room

    def _drop_stale(self) -> None:
        if self._version != self._nodes.version:
            self._rooms, self._version = {}, self._nodes.version


def _serves(report: Report, storage_class: str, size: int) -> bool:
    return report.storage_class == storage_class and report.size >= size
