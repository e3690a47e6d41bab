"""The objects of resource.k8s.io, cut down to what allocation reads."""

from functools import lru_cache

import msgspec
from msgspec import Raw, field

from moorage_shim.kube.decoding import decoder
from moorage_shim.kube.meta import Condition, Fields, Kind, Object
from moorage_shim.kube.objects import PodSpec, Taint, detach
from moorage_shim.translate.constraints_fields import NodeSelector, Toleration

_GROUP = "resource.k8s.io"
CLASSES = Kind(f"{_GROUP}/v1", "deviceclasses")
SLICES = Kind(f"{_GROUP}/v1", "resourceslices")
CLAIMS = Kind(f"{_GROUP}/v1", "resourceclaims")
TEMPLATES = Kind(f"{_GROUP}/v1", "resourceclaimtemplates")
TAINT_RULES = tuple(
    Kind(f"{_GROUP}/{v}", "devicetaintrules") for v in ("v1", "v1beta2", "v1alpha3")
)

FINALIZER = "resource.kubernetes.io/delete-protection"
POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"
EXTENDED_RESOURCE_CLAIM = "resource.kubernetes.io/extended-resource-claim"
EXTENDED = "()"  # the core's name for the claim behind a pod's extended resources
MAX_RESERVED = 256

Quantity = str | int | float  # a number only in a file that the API server has not seen


class Cel(Fields):
    expression: str = ""


class Selector(Fields):
    cel: Cel = field(default_factory=Cel)


class Config(Fields):
    requests: tuple[str, ...] = ()
    opaque: Raw = Raw(b"null")

    def __post_init__(self) -> None:
        self.opaque = detach(self.opaque)


class ClassSpec(Fields):
    selectors: tuple[Selector, ...] = ()
    config: tuple[Config, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Object):
    spec: ClassSpec = field(default_factory=ClassSpec)


# Slices


class Attribute(Fields):
    string: str | None = None
    version: str | None = None
    number: int | None = field(default=None, name="int")
    flag: bool | None = field(default=None, name="bool")


class Range(Fields):
    min: str = ""
    max: str = ""
    step: str = ""


class RequestPolicy(Fields):
    default: str = ""
    valid_values: tuple[str, ...] = ()
    valid_range: Range = field(default_factory=Range)


class Amount(Fields):
    value: str = "0"
    request_policy: RequestPolicy = field(default_factory=RequestPolicy)


class Counters(Fields):
    name: str = ""
    counter_set: str = ""
    counters: dict[str, Amount] = field(default_factory=dict)


class Device(Fields):
    name: str = ""
    node_name: str = ""
    node_selector: NodeSelector | None = None
    attributes: dict[str, Attribute] = field(default_factory=dict)
    capacity: dict[str, Amount] = field(default_factory=dict)
    allow_multiple_allocations: bool = False
    consumes_counters: tuple[Counters, ...] = ()
    taints: tuple[Taint, ...] = ()
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()


class Pool(Fields):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


_decode_devices = msgspec.json.Decoder(list[Device] | None).decode


class SliceSpec(Fields):
    driver: str = ""
    pool: Pool = field(default_factory=Pool)
    node_name: str = ""
    node_selector: NodeSelector | None = None
    shared_counters: tuple[Counters, ...] = ()
    #: As text they take a fifth of the memory.
    raw_devices: Raw = field(default=Raw(b"null"), name="devices")

    def __post_init__(self) -> None:
        self.raw_devices = self.raw_devices.copy()

    def devices(self) -> list[Device]:
        """Each with the nodes that reach it."""
        devices = _decode_devices(self.raw_devices) or []
        for each in devices:
            each.node_name = each.node_name or self.node_name
            each.node_selector = each.node_selector or self.node_selector
        return devices


class ResourceSlice(Object):
    spec: SliceSpec = field(default_factory=SliceSpec)


class RuleSelector(Fields):
    driver: str = ""
    pool: str = ""
    device: str = ""


class RuleSpec(Fields):
    device_selector: RuleSelector | None = None
    taint: Taint = field(default_factory=Taint)


class TaintRule(Object):
    spec: RuleSpec = field(default_factory=RuleSpec)


# Claims


class CapacityRequests(Fields):
    requests: dict[str, Quantity] = field(default_factory=dict)


class Option(Fields):
    name: str = ""
    device_class_name: str = ""
    selectors: tuple[Selector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequests = field(default_factory=CapacityRequests)


class Request(Fields):
    name: str = ""
    exactly: Option | None = None
    first_available: tuple[Option, ...] = ()


class Constraint(Fields):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class Wanted(Fields):
    requests: tuple[Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    config: tuple[Config, ...] = ()

    def options(self) -> dict[str, Option]:
        """By the name that a result gives."""
        named = {f"{r.name}/{o.name}": o for r in self.requests for o in r.first_available}
        return named | {each.name: each.exactly for each in self.requests if each.exactly}


class ClaimSpec(Fields):
    #: The claims of one template carry the same bytes, so they are read once.
    devices: Raw = Raw(b"{}")

    def __post_init__(self) -> None:
        self.devices = detach(self.devices)

    @property
    def wanted(self) -> Wanted:
        return _wanted(bytes(self.devices))


@lru_cache(maxsize=1024)
def _wanted(text: bytes) -> Wanted:
    return msgspec.json.decode(text, type=Wanted)


class DeviceName(Fields):
    driver: str = ""
    pool: str = ""
    device: str = ""
    share_id: str | None = field(default=None, name="shareID")

    @property
    def id(self) -> tuple[str, str, str, str | None]:
        return self.driver, self.pool, self.device, self.share_id


class Result(DeviceName):
    request: str = ""
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    consumed_capacity: dict[str, str] | None = None
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()


class Results(Fields):
    results: tuple[Result, ...] = ()


class Allocation(Fields):
    devices: Results = field(default_factory=Results)
    node_selector: NodeSelector | None = None
    allocation_timestamp: str | None = None


class Consumer(Fields):
    api_group: str = ""
    resource: str = ""
    name: str = ""
    uid: str = ""


class DeviceStatus(DeviceName):
    conditions: tuple[Condition, ...] | None = None


class ClaimStatus(Fields):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    devices: tuple[DeviceStatus, ...] = ()


class ResourceClaim(Object):
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: ClaimStatus = field(default_factory=ClaimStatus)

    @property
    def pod_uid(self) -> str:
        """Of the pod that it was made for."""
        owner = self.metadata.controller
        return owner.uid if owner and owner.kind == "Pod" else ""

    @property
    def key(self) -> str:
        """What the core knows its allocation by."""
        notes = self.metadata.annotations
        name = EXTENDED if EXTENDED_RESOURCE_CLAIM in notes else notes.get(POD_CLAIM_NAME)
        return f"{self.pod_uid}/{name}" if name and self.pod_uid else self.metadata.uid

    @property
    def consumers(self) -> list[str]:
        return [each.uid for each in self.status.reserved_for]


decode_claim = decoder(ResourceClaim)


class TemplateSpec(Fields):
    spec: ClaimSpec = field(default_factory=ClaimSpec)


class ClaimTemplate(Object):
    spec: TemplateSpec = field(default_factory=TemplateSpec)


class PodClaim(Fields):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


def pod_claims(spec: PodSpec) -> tuple[PodClaim, ...]:
    return _pod_claims(bytes(spec.resource_claims)) if spec.resource_claims else ()


@lru_cache(maxsize=4096)
def _pod_claims(text: bytes) -> tuple[PodClaim, ...]:
    return msgspec.json.decode(text, type=tuple[PodClaim, ...] | None) or ()
