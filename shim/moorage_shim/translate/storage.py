"""The storage objects that placement reads, and their translation for the core."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec import field

from moorage_api.quantity import MAX_AMOUNT, QuantityError, parse_quantity
from moorage_api.v1 import constraints_pb2 as pb
from moorage_shim.kube.meta import Fields, Kind, Object
from moorage_shim.translate.constraints_fields import (
    MIGRATED_TO,
    LabelSelector,
    MigratedDisks,
    NodeSelector,
    NodeTerm,
    Requirement,
)

CLAIMS = Kind("v1", "persistentvolumeclaims")
VOLUMES = Kind("v1", "persistentvolumes")
SELECTED_NODE = "volume.kubernetes.io/selected-node"
_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"


def _bytes(quantity: str | None) -> int:
    """The API server has checked the syntax, so only a size beyond all counting can fail."""
    try:
        return parse_quantity("storage", quantity or "0")
    except QuantityError:
        return MAX_AMOUNT


class Status(Fields):
    phase: str = ""


class Requests(Fields):
    requests: dict[str, str] = field(default_factory=dict)


class ClaimSpec(Fields):
    volume_name: str = ""
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    access_modes: tuple[str, ...] = ()
    volume_mode: str = ""
    selector: LabelSelector | None = None
    resources: Requests = field(default_factory=Requests)


class Claim(Object):
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: Status = field(default_factory=Status)

    @property
    def is_bound(self) -> bool:
        return bool(self.spec.volume_name) and _BIND_COMPLETED in self.metadata.annotations

    def message(self) -> pb.ClusterObject:
        meta, spec = self.metadata, self.spec
        claim = pb.Claim(
            namespace=meta.namespace,
            name=meta.name,
            uid=meta.uid,
            controller_uid=meta.controller.uid if meta.controller else "",
            volume=spec.volume_name,
            bound=self.is_bound,
            lost=self.status.phase == "Lost",
            terminating=meta.deletion_timestamp is not None,
            storage_class=meta.annotations.get(_OLD_CLASS, spec.storage_class_name),
            attributes_class=spec.volume_attributes_class_name,
            bytes=_bytes(spec.resources.requests.get("storage")),
            access_modes=spec.access_modes,
            block=spec.volume_mode == "Block",
            selector=spec.selector.message() if spec.selector else None,
            selected_node=meta.annotations.get(SELECTED_NODE, ""),
        )
        return pb.ClusterObject(claim=claim)


class Reference(Fields):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class CsiSource(Fields):
    driver: str = ""
    volume_handle: str = ""


class VolumeAffinity(Fields):
    required: NodeSelector | None = None


class VolumeSpec(MigratedDisks):
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    capacity: dict[str, str] = field(default_factory=dict)
    access_modes: tuple[str, ...] = ()
    volume_mode: str = ""
    claim_ref: Reference = field(default_factory=Reference)
    node_affinity: VolumeAffinity = field(default_factory=VolumeAffinity)
    csi: CsiSource | None = None


class Volume(Object):
    spec: VolumeSpec = field(default_factory=VolumeSpec)
    status: Status = field(default_factory=Status)

    def message(self) -> pb.ClusterObject:
        meta, spec = self.metadata, self.spec
        driver, handle = (spec.csi.driver, spec.csi.volume_handle) if spec.csi else spec.migrated()
        required = spec.node_affinity.required
        volume = pb.Volume(
            name=meta.name,
            labels=meta.labels,
            node_affinity=required.message() if required else None,
            storage_class=meta.annotations.get(_OLD_CLASS, spec.storage_class_name),
            attributes_class=spec.volume_attributes_class_name,
            bytes=_bytes(spec.capacity.get("storage")),
            access_modes=spec.access_modes,
            block=spec.volume_mode == "Block",
            available=self.status.phase == "Available",
            terminating=meta.deletion_timestamp is not None,
            claim_namespace=spec.claim_ref.namespace,
            claim_name=spec.claim_ref.name,
            claim_uid=spec.claim_ref.uid,
            driver=driver,
            handle=handle,
            migrated=bool(driver) and not spec.csi,
        )
        return pb.ClusterObject(volume=volume)


class TopologyTerm(Fields):
    match_label_expressions: tuple[Requirement, ...] = ()

    def as_node_term(self) -> NodeTerm:
        return NodeTerm(
            tuple(Requirement(e.key, "In", e.values) for e in self.match_label_expressions)
        )


class StorageClass(Object):
    provisioner: str = ""
    volume_binding_mode: str = ""
    allowed_topologies: tuple[TopologyTerm, ...] = ()

    def message(self) -> pb.ClusterObject:
        allowed = NodeSelector(tuple(term.as_node_term() for term in self.allowed_topologies))
        storage_class = pb.StorageClass(
            name=self.metadata.name,
            provisioner=self.provisioner,
            wait_for_first_consumer=self.volume_binding_mode == "WaitForFirstConsumer",
            allowed_topologies=allowed.message() if self.allowed_topologies else None,
            migrated_to=MIGRATED_TO.get(self.provisioner, ""),
        )
        return pb.ClusterObject(storage_class=storage_class)


class Allocatable(Fields):
    count: int | None = None


class NodeDriver(Fields):
    name: str = ""
    allocatable: Allocatable = field(default_factory=Allocatable)


class NodeDrivers(Fields):
    drivers: tuple[NodeDriver, ...] | None = None


class CsiNode(Object):
    spec: NodeDrivers = field(default_factory=NodeDrivers)

    def message(self) -> pb.ClusterObject:
        counts = ((driver.name, driver.allocatable.count) for driver in self.spec.drivers or ())
        limits = {name: count for name, count in counts if count is not None}
        return pb.ClusterObject(
            attach_limits=pb.AttachLimits(name=self.metadata.name, limits=limits)
        )


class DriverSpec(Fields):
    storage_capacity: bool = False


class CsiDriver(Object):
    spec: DriverSpec = field(default_factory=DriverSpec)

    def message(self) -> pb.ClusterObject:
        reports = self.spec.storage_capacity
        return pb.ClusterObject(
            driver=pb.StorageDriver(name=self.metadata.name, reports_capacity=reports)
        )


class Capacity(Object):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: str | None = None
    maximum_volume_size: str | None = None

    def message(self) -> pb.ClusterObject:
        largest = self.maximum_volume_size or self.capacity
        capacity = pb.StorageCapacity(
            namespace=self.metadata.namespace,
            name=self.metadata.name,
            storage_class=self.storage_class_name,
            nodes=self.node_topology.message() if self.node_topology else None,
            bytes=_bytes(largest) if largest else None,
        )
        return pb.ClusterObject(capacity=capacity)


class AttachmentSource(Fields):
    persistent_volume_name: str = ""


class AttachmentSpec(Fields):
    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = field(default_factory=AttachmentSource)


class Attachment(Object):
    spec: AttachmentSpec = field(default_factory=AttachmentSpec)

    def message(self) -> pb.ClusterObject:
        attachment = pb.Attachment(
            name=self.metadata.name,
            node=self.spec.node_name,
            driver=self.spec.attacher,
            volume=self.spec.source.persistent_volume_name,
        )
        return pb.ClusterObject(attachment=attachment)


@dataclass(frozen=True, slots=True)
class StorageKind:
    """A collection to watch, what to decode its objects into, and how to tell the core of one."""

    kind: Kind
    struct: type[Object]
    translate: Callable[[Any], pb.ClusterObject]


_STORAGE = "storage.k8s.io/v1"
KINDS = (
    StorageKind(CLAIMS, Claim, Claim.message),
    StorageKind(VOLUMES, Volume, Volume.message),
    StorageKind(Kind(_STORAGE, "storageclasses"), StorageClass, StorageClass.message),
    StorageKind(Kind(_STORAGE, "csinodes"), CsiNode, CsiNode.message),
    StorageKind(Kind(_STORAGE, "csidrivers"), CsiDriver, CsiDriver.message),
    StorageKind(Kind(_STORAGE, "csistoragecapacities"), Capacity, Capacity.message),
    StorageKind(Kind(_STORAGE, "volumeattachments"), Attachment, Attachment.message),
)
