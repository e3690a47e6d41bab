"""A pod set's `topologyAssignment`: v1beta1 lists `domains`, and v1beta2 packs them in `slices`."""

from collections.abc import Iterator, Mapping, Sequence
from os.path import commonprefix
from typing import Annotated

import msgspec
from msgspec.structs import replace

from moorage_api.v1 import topology_pb2 as pb
from moorage_shim.kube.meta import Fields
from moorage_shim.workloads.api.queues import Flavor
from moorage_shim.workloads.api.workload import Admission, Json

#: With more, the longer form would take a Workload near the most that etcd stores.
MAX_LISTED = 10_000
MAX_DOMAINS = 100_000

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _Roots(Fields):
    roots: tuple[str, ...]
    prefix: str = ""
    suffix: str = ""


class _Values(Fields):
    universal: str = ""
    individual: _Roots | None = None

    def at(self, index: int) -> str:
        each = self.individual
        return each.prefix + each.roots[index] + each.suffix if each else self.universal


class _Counts(Fields):
    universal: _Count = 0
    individual: tuple[_Count, ...] = ()


class _Slice(Fields):
    domain_count: _Count
    values_per_level: tuple[_Values, ...]
    pod_counts: _Counts


class _Domain(Fields):
    values: tuple[str, ...]
    count: _Count


class _Assignment(Fields):
    levels: tuple[str, ...]
    slices: tuple[_Slice, ...] = ()
    domains: tuple[_Domain, ...] = ()


def stored(assignment: pb.TopologyAssignment) -> Json:
    """In both forms. Empty if it has no domain."""
    domains = assignment.domains
    if not domains:
        return {}
    counts = [each.count for each in domains]
    packed = {
        "domainCount": len(domains),
        "valuesPerLevel": list(map(_packed, zip(*(each.values for each in domains), strict=True))),
        "podCounts": {"universal": counts[0]} if len(set(counts)) == 1 else {"individual": counts},
    }
    result: Json = {"levels": list(assignment.levels), "slices": [packed]}
    if len(domains) <= MAX_LISTED:
        result["domains"] = [{"values": list(one.values), "count": one.count} for one in domains]
    return result


def message(written: Json) -> pb.TopologyAssignment | None:
    """None if there is none, or if it cannot be read: the core then goes by the bound pods."""
    if not written:
        return None
    try:
        found = msgspec.convert(written, _Assignment)
        if sum(each.domain_count for each in found.slices) > MAX_DOMAINS:
            return None
        domains = list(_unpacked(found.slices)) or found.domains
    except (msgspec.ValidationError, IndexError):
        return None
    if any(len(each.values) != len(found.levels) for each in domains):
        return None
    listed = [pb.TopologyDomain(values=each.values, count=each.count) for each in domains]
    return pb.TopologyAssignment(levels=found.levels, domains=listed)


def delayed(admission: Admission, flavors: Mapping[str, Flavor]) -> Admission:
    """Marks the pod sets whose domains are chosen later, as behind a provisioning check."""
    marked = (
        replace(one, delayed_topology_request="Pending")
        if one.count
        and not one.topology_assignment
        and any(flavors[n].spec.topology_name for n in one.flavors.values() if n in flavors)
        else one
        for one in admission.pod_set_assignments
    )
    return replace(admission, pod_set_assignments=tuple(marked))


def reassigned(admission: Admission, moved: Admission) -> Admission:
    now = {one.name: one.topology_assignment for one in moved.pod_set_assignments}
    assignments = (
        replace(
            one,
            topology_assignment=now[one.name],
            delayed_topology_request=one.delayed_topology_request and "Ready",
        )
        if now.get(one.name)
        else one
        for one in admission.pod_set_assignments
    )
    return replace(admission, pod_set_assignments=tuple(assignments))


def _packed(values: Sequence[str]) -> Json:
    if len(set(values)) == 1:
        return {"universal": values[0]}
    prefix = commonprefix(values)  # noqa: RUF071 (these are no paths)
    roots = {"roots": [value[len(prefix) :] for value in values]}
    return {"individual": roots | {"prefix": prefix} if prefix else roots}


def _unpacked(slices: tuple[_Slice, ...]) -> Iterator[_Domain]:
    for each in slices:
        for index in range(each.domain_count):
            values = tuple(level.at(index) for level in each.values_per_level)
            yield _Domain(values, each.pod_counts.universal or each.pod_counts.individual[index])
