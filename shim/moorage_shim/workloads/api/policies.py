"""Kubernetes' own objects that change what a pod costs."""

from msgspec import field

from moorage_shim.kube.meta import Fields, Object
from moorage_shim.kube.objects import Quantities
from moorage_shim.workloads.api.workload import Json


class Limit(Fields):
    type: str = ""
    min: Quantities = field(default_factory=dict)
    max: Quantities = field(default_factory=dict)
    default: Quantities = field(default_factory=dict)
    default_request: Quantities = field(default_factory=dict)


class LimitRangeSpec(Fields):
    limits: tuple[Limit, ...] | None = None


class LimitRange(Object):
    spec: LimitRangeSpec = field(default_factory=LimitRangeSpec)


class Overhead(Fields):
    pod_fixed: Quantities = field(default_factory=dict)


class Scheduling(Fields):
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: tuple[Json, ...] = ()


class RuntimeClass(Object):
    overhead: Overhead = field(default_factory=Overhead)
    scheduling: Scheduling = field(default_factory=Scheduling)
