"""For a kind that reads inside its pod templates, which a CRD may keep with no schema."""

import msgspec

from moorage_shim.kube.meta import Fields
from moorage_shim.workloads.api.workload import Json


class _Container(Fields):
    name: str = ""
    resources: dict[str, Json | list[Json]] = msgspec.field(default_factory=dict)


class _Spec(Fields):
    containers: tuple[_Container, ...] | None = None
    init_containers: tuple[_Container, ...] = ()
    volumes: tuple[Json, ...] = ()
    scheduling_gates: tuple[Json, ...] = ()


class _Template(Fields):
    metadata: Json | None = None
    spec: _Spec | None = None


def check_template(template: Json) -> None:
    """Call it in `__post_init__`, so that decoding fails and names the field."""
    msgspec.convert(template, _Template)
