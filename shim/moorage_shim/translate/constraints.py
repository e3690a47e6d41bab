"""Compiles a pod's spec into the Constraints message that the core evaluates."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from google.protobuf.message import Message

from moorage_api.v1 import constraints_pb2 as pb
from moorage_shim.translate.constraints_fields import (
    Affinity,
    ContainerPort,
    NodeAffinity,
    PlacementSpec,
    PodAffinity,
    PodTerm,
    Requirement,
    Spread,
    Toleration,
    Volume,
)

__all__ = [
    "AFFINITY_MATCH",
    "AFFINITY_MATCHES",
    "ContainerPort",
    "PlacementSpec",
    "pod_constraints",
    "toleration_message",
]

M = TypeVar("M", bound=Message)

AFFINITY_MATCH = "moorage.io/affinity-match"
AFFINITY_MATCHES = {"per-term": True, "all-terms": False}


@dataclass(frozen=True, slots=True)
class _Pod:
    namespace: str
    name: str
    uid: str
    labels: Mapping[str, str]
    template: bool

    def own_labels(self, keys: Iterable[str], operator: str) -> list[Requirement]:
        return [Requirement(k, operator, (self.labels[k],)) for k in keys if k in self.labels]


def pod_constraints(
    spec: PlacementSpec,
    *,
    namespace: str,
    labels: Mapping[str, str],
    annotations: Mapping[str, str],
    name: str = "",
    uid: str = "",
    per_term_default: bool = False,
    template: bool = False,
    bound: bool = False,
) -> bytes:
    """The serialised constraints, which are equal for pods that ask for the same.

    A `template` has not been through the API server's defaulting, and its ephemeral volumes do
    not exist yet. Of a `bound` pod, only what can affect other pods is kept.
    """
    pod = _Pod(namespace, name, uid, labels, template)
    affinity = spec.affinity or Affinity()
    near = affinity.pod_affinity or PodAffinity()
    apart = affinity.pod_anti_affinity or PodAffinity()
    volumes = spec.volumes or ()
    message = pb.Constraints(
        host_ports=_sorted(_host_ports(spec)),
        pod_affinity=_sorted(_pod_term(term, pod) for term in near.required),
        pod_anti_affinity=_sorted(_pod_term(term, pod) for term in apart.required),
        preferred_pods=_sorted([*_preferred_pods(near, 1, pod), *_preferred_pods(apart, -1, pod)]),
        claims=_sorted(claim for volume in volumes for claim in _claims(volume, pod)),
        disks=_sorted(disk for volume in volumes for disk in _disks(volume)),
    )
    if not bound:
        message.MergeFrom(_node_rules(spec, affinity.node_affinity or NodeAffinity()))
        message.spread.extend(
            _sorted(_spread(s, pod) for s in spec.topology_spread_constraints or ())
        )
        _set_affinity_match(message, annotations.get(AFFINITY_MATCH), per_term_default)
    return message.SerializeToString()


def _sorted(messages: Iterable[M]) -> list[M]:
    return sorted(messages, key=lambda message: message.SerializeToString())


def _set_affinity_match(message: pb.Constraints, asked: str | None, default: bool) -> None:
    if asked is not None and asked not in AFFINITY_MATCHES:
        message.unsupported.append(
            f"the annotation {AFFINITY_MATCH} has the unknown value {asked[:63]!r}; "
            f"use {' or '.join(AFFINITY_MATCHES)}"
        )
    elif message.pod_affinity:
        message.per_term = default if asked is None else AFFINITY_MATCHES[asked]


def _node_rules(spec: PlacementSpec, affinity: NodeAffinity) -> pb.Constraints:
    selector = sorted((spec.node_selector or {}).items())
    return pb.Constraints(
        node_selector=[pb.Label(key=key, value=value) for key, value in selector],
        node_affinity=affinity.required.message() if affinity.required else None,
        preferred_nodes=_sorted(
            pb.PreferredNodeTerm(weight=each.weight, term=each.preference.message())
            for each in affinity.preferred
        ),
        tolerations=_sorted(toleration_message(each) for each in spec.tolerations or ()),
    )


def toleration_message(source: Toleration) -> pb.Toleration:
    operator = "" if source.operator == "Equal" else source.operator
    return pb.Toleration(
        key=source.key, operator=operator, value=source.value, effect=source.effect
    )


def _host_ports(spec: PlacementSpec) -> Iterator[pb.HostPort]:
    sidecars = (each for each in spec.init_containers or () if each.restart_policy == "Always")
    for container in (*(spec.containers or ()), *sidecars):
        for port in container.ports:
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                protocol = "" if port.protocol == "TCP" else port.protocol
                yield pb.HostPort(port=number, protocol=protocol, address=port.host_ip)


def _pod_term(term: PodTerm, pod: _Pod) -> pb.PodTerm:
    own: list[Requirement] = []
    if pod.template:  # For a pod, the API server did this once, with the labels it had then.
        own += pod.own_labels(term.match_label_keys, "In")
        own += pod.own_labels(term.mismatch_label_keys, "NotIn")
    implied = not term.namespaces and term.namespace_selector is None
    return pb.PodTerm(
        topology_key=term.topology_key,
        selector=term.label_selector.message(*own) if term.label_selector else None,
        namespaces=[pod.namespace] if implied else sorted(set(term.namespaces)),
        namespace_selector=term.namespace_selector.message() if term.namespace_selector else None,
    )


def _preferred_pods(affinity: PodAffinity, sign: int, pod: _Pod) -> Iterator[pb.PreferredPodTerm]:
    for each in affinity.preferred:
        term = _pod_term(each.pod_affinity_term, pod)
        yield pb.PreferredPodTerm(weight=sign * each.weight, term=term)


def _spread(source: Spread, pod: _Pod) -> pb.Spread:
    own = pod.own_labels(source.match_label_keys, "In")
    return pb.Spread(
        topology_key=source.topology_key,
        selector=source.label_selector.message(*own) if source.label_selector else None,
        max_skew=source.max_skew,
        min_domains=source.min_domains,
        preferred=source.when_unsatisfiable == "ScheduleAnyway",
        ignore_node_affinity=source.node_affinity_policy == "Ignore",
        honor_taints=source.node_taints_policy == "Honor",
    )


def _claims(volume: Volume, pod: _Pod) -> Iterator[pb.ClaimUse]:
    if volume.persistent_volume_claim:
        yield pb.ClaimUse(namespace=pod.namespace, name=volume.persistent_volume_claim.claim_name)
    elif volume.ephemeral is not None and not pod.template:
        name = f"{pod.name}-{volume.name}"
        yield pb.ClaimUse(namespace=pod.namespace, name=name, owner_uid=pod.uid)


def _disks(volume: Volume) -> Iterator[pb.InlineDisk]:
    driver, handle = volume.migrated()
    if disk := volume.gce_persistent_disk:
        yield pb.InlineDisk(id=f"gce {handle}", shared=disk.read_only, driver=driver, handle=handle)
    elif disk := volume.aws_elastic_block_store:
        yield pb.InlineDisk(id=f"ebs {disk.volume_id}", driver=driver, handle=handle)
    elif driver:
        yield pb.InlineDisk(driver=driver, handle=handle)
    elif disk := volume.iscsi:
        yield pb.InlineDisk(id=f"iscsi {disk.iqn}", shared=disk.read_only)
    elif disk := volume.rbd:
        # Hashed, or one pod could make gigabytes of a long name and many monitors.
        image = hashlib.blake2b(f"{disk.pool} {disk.image}".encode(), digest_size=12).hexdigest()
        for monitor in disk.monitors:  # One monitor in common makes it the same Ceph cluster.
            yield pb.InlineDisk(id=f"rbd {monitor} {image}", shared=disk.read_only)
