"""The fields of a pod's spec that decide where it may run, as the API spells them."""

from collections.abc import Mapping

from msgspec import field

from moorage_api.v1 import constraints_pb2 as pb
from moorage_shim.kube.meta import Fields

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Requirement(Fields):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def is_met(self, labels: Mapping[str, str]) -> bool:
        value, operator = labels.get(self.key), self.operator
        if operator in ("In", "NotIn"):
            return (value in self.values) == (operator == "In")
        if operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (operator == "Exists")
        try:
            number, bound = int(value or ""), int(self.values[0])
        except (ValueError, IndexError):
            return False
        return number > bound if operator == "Gt" else number < bound


def requirements(wanted: tuple[Requirement, ...]) -> list[pb.Requirement]:
    """In one order and without repeats, so that equal selectors give equal bytes."""
    distinct = {(each.key, each.operator, tuple(sorted(each.values))) for each in wanted}
    return [pb.Requirement(key=k, operator=o, values=v) for k, o, v in sorted(distinct)]


class LabelSelector(Fields):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[Requirement, ...] = ()

    def message(self, *more: Requirement) -> pb.LabelSelector:
        exact = (Requirement(key, "In", (value,)) for key, value in self.match_labels.items())
        return pb.LabelSelector(requirements=requirements((*exact, *self.match_expressions, *more)))


class NodeTerm(Fields):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def message(self) -> pb.NodeTerm:
        return pb.NodeTerm(
            labels=requirements(self.match_expressions), fields=requirements(self.match_fields)
        )


class NodeSelector(Fields):
    node_selector_terms: tuple[NodeTerm, ...] = ()

    def message(self) -> pb.NodeSelector:
        return pb.NodeSelector(terms=[term.message() for term in self.node_selector_terms])

    def selects(self, labels: Mapping[str, str], name: str | None = None) -> bool:
        """Without a `name`, `matchFields` restricts nothing, as in a volume's affinity."""
        return any(
            (term.match_expressions or term.match_fields)
            and all(each.is_met(labels) for each in term.match_expressions)
            and (name is None or all(f.is_met({"metadata.name": name}) for f in term.match_fields))
            for term in self.node_selector_terms
        )


class PreferredNodeTerm(Fields):
    weight: int = 0
    preference: NodeTerm = field(default_factory=NodeTerm)


class NodeAffinity(Fields):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredNodeTerm, ...] = field(default=(), name=_PREFERRED)


class PodTerm(Fields):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PreferredPodTerm(Fields):
    weight: int = 0
    pod_affinity_term: PodTerm = field(default_factory=PodTerm)


class PodAffinity(Fields):
    required: tuple[PodTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[PreferredPodTerm, ...] = field(default=(), name=_PREFERRED)


class Affinity(Fields):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class Toleration(Fields):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class Spread(Fields):
    topology_key: str = ""
    max_skew: int = 1
    min_domains: int = 0
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None


class ContainerPort(Fields):
    container_port: int = 0
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = ""


class Container(Fields):
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str | None = None


class Disk(Fields):
    """The identifying fields of every kind of in-tree disk."""

    read_only: bool = False
    pd_name: str = ""
    volume_id: str = field(default="", name="volumeID")
    disk_uri: str = field(default="", name="diskURI")
    iqn: str = ""
    monitors: tuple[str, ...] = ()
    pool: str = "rbd"
    image: str = ""


class MigratedDisks(Fields):
    """The in-tree disks that a CSI driver now attaches, in a pod or in a PersistentVolume."""

    aws_elastic_block_store: Disk | None = None
    azure_disk: Disk | None = None
    cinder: Disk | None = None
    gce_persistent_disk: Disk | None = None
    portworx_volume: Disk | None = None

    def migrated(self) -> tuple[str, str]:
        """The driver and the disk's name there; both empty if there is no such disk."""
        for provisioner, disk in (
            ("kubernetes.io/aws-ebs", self.aws_elastic_block_store),
            ("kubernetes.io/azure-disk", self.azure_disk),
            ("kubernetes.io/cinder", self.cinder),
            ("kubernetes.io/gce-pd", self.gce_persistent_disk),
            ("kubernetes.io/portworx-volume", self.portworx_volume),
        ):
            if disk:
                # An EBS volume may be written aws://zone/vol-id.
                name = disk.pd_name or disk.disk_uri or disk.volume_id.rpartition("/")[2]
                return MIGRATED_TO[provisioner], name
        return "", ""


MIGRATED_TO = {
    "kubernetes.io/aws-ebs": "ebs.csi.aws.com",
    "kubernetes.io/azure-disk": "disk.csi.azure.com",
    "kubernetes.io/cinder": "cinder.csi.openstack.org",
    "kubernetes.io/gce-pd": "pd.csi.storage.gke.io",
    "kubernetes.io/portworx-volume": "pxd.portworx.com",
}


class ClaimReference(Fields):
    claim_name: str = ""


class Volume(MigratedDisks):
    name: str = ""
    persistent_volume_claim: ClaimReference | None = None
    ephemeral: Fields | None = None
    iscsi: Disk | None = None
    rbd: Disk | None = None


class PlacementSpec(Fields):
    """Decodes a whole pod spec, and keeps what placement reads."""

    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] | None = None
    topology_spread_constraints: tuple[Spread, ...] | None = None
    volumes: tuple[Volume, ...] | None = None
    containers: tuple[Container, ...] | None = None
    init_containers: tuple[Container, ...] | None = None
    host_network: bool = False

    @property
    def label_keys(self) -> tuple[str, ...]:
        """The pod's labels that its constraints depend on, unless it is a template."""
        spread = self.topology_spread_constraints or ()
        return tuple(key for each in spread for key in each.match_label_keys)

    @property
    def is_personal(self) -> bool:
        """Whether the constraints depend on the pod's name and UID, so that none can share them."""
        return any(volume.ephemeral is not None for volume in self.volumes or ())
