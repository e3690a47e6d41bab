"""Storage objects as immutable values, and the table that holds them."""

from moorage_api.v1 import constraints_pb2 as pb
from moorage_core.filters.groups import Groups
from moorage_core.model.selectors import (
    NodeSelector,
    NodeTerm,
    Requirement,
    Selector,
    Value,
    read_node_selector,
    read_selector,
)

ClaimKey = tuple[str, str]
_EVERY_NODE = NodeTerm((), (Requirement("metadata.name", "NotIn"),))


class Traits(Value, frozen=True):
    """What a claim asks for, or a volume offers."""

    storage_class: str
    attributes_class: str
    size: int
    access_modes: frozenset[str]
    block: bool

    @classmethod
    def read(cls, source: pb.Claim | pb.Volume) -> "Traits":
        modes = frozenset(source.access_modes)
        return cls(source.storage_class, source.attributes_class, source.bytes, modes, source.block)


class Claim(Value, frozen=True):
    key: ClaimKey
    uid: str
    controller_uid: str
    wants: Traits
    selector: Selector
    volume: str
    bound: bool
    lost: bool
    terminating: bool
    selected_node: str

    @classmethod
    def read(cls, source: pb.Claim) -> "Claim":
        return cls(
            key=(source.namespace, source.name),
            uid=source.uid,
            controller_uid=source.controller_uid,
            wants=Traits.read(source),
            selector=read_selector(source.selector.requirements),
            volume=source.volume,
            bound=source.bound and bool(source.volume),
            lost=source.lost,
            terminating=source.terminating,
            selected_node=source.selected_node,
        )


class Volume(Value, frozen=True):
    name: str
    labels: tuple[tuple[str, str], ...]
    offers: Traits
    reach: NodeSelector
    """The nodes that can use the volume."""
    available: bool
    terminating: bool
    claim: ClaimKey | None
    claim_uid: str
    driver: str
    handle: str
    migrated: bool

    @classmethod
    def read(cls, source: pb.Volume) -> "Volume":
        reach: NodeSelector = (_EVERY_NODE,)
        if source.HasField("node_affinity"):
            # Kubernetes matches a volume's terms against labels only, and passes over their fields.
            terms = read_node_selector(source.node_affinity)
            reach = tuple(NodeTerm(t.labels, _EVERY_NODE.names if t.names else ()) for t in terms)
        return cls(
            name=source.name,
            labels=tuple(sorted(source.labels.items())),
            offers=Traits.read(source),
            reach=reach,
            available=source.available,
            terminating=source.terminating,
            claim=(source.claim_namespace, source.claim_name) if source.claim_name else None,
            claim_uid=source.claim_uid,
            driver=source.driver,
            handle=source.handle,
            migrated=source.migrated,
        )


class StorageClass(Value, frozen=True):
    provisioner: str
    driver: str
    waits: bool
    reach: NodeSelector

    @classmethod
    def read(cls, source: pb.StorageClass) -> "StorageClass":
        return cls(
            provisioner=source.provisioner,
            driver=source.migrated_to or source.provisioner,
            waits=source.wait_for_first_consumer,
            reach=read_node_selector(source.allowed_topologies) or (_EVERY_NODE,),
        )


class Attachment(Value, frozen=True):
    node: str
    driver: str
    volume: str


class Store:
    """The latest state of each object that several volume rules read."""

    def __init__(self) -> None:
        self.claims: dict[ClaimKey, Claim] = {}
        self.volumes: dict[str, Volume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.claims_naming: Groups[str, ClaimKey] = Groups()
        """By the name of the volume."""
        self.set_aside: Groups[ClaimKey, str] = Groups()
        """The volumes that name each claim."""

    def put_claim(self, key: ClaimKey, claim: Claim | None) -> None:
        if (old := self.claims.pop(key, None)) and old.volume:
            self.claims_naming.remove(old.volume, key)
        if claim:
            self.claims[key] = claim
            if claim.volume:
                self.claims_naming.add(claim.volume, key)

    def put_volume(self, name: str, volume: Volume | None) -> None:
        if (old := self.volumes.pop(name, None)) and old.claim:
            self.set_aside.remove(old.claim, name)
        if volume:
            self.volumes[name] = volume
            if volume.claim:
                self.set_aside.add(volume.claim, name)
