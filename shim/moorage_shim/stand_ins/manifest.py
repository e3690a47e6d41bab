"""The pod that stands in for a member of a job: its requests and required constraints, no more.

A tenant's labels could get a pod adopted or selected in Moorage's namespace. So the labels that
rules between pods need are copied under other keys, and those rules are rewritten to match.
"""

import hashlib
from collections.abc import Iterable
from typing import Any

from moorage_api.quantity import format_resources
from moorage_api.v1 import constraints_pb2 as pb
from moorage_api.v1.scheduler_pb2 import StandInJob, StandInSet
from moorage_shim.translate.constraints_fields import Requirement

Json = dict[str, Any]

#: No scheduler has this name, so nothing binds the pods.
SCHEDULER_NAME = "moorage-stand-in"
_PREFIX = "stand-in.moorage.io/"
_NAMESPACE_LABEL = f"{_PREFIX}namespace"
_MAY_LACK_LIMIT = ("cpu", "memory", "ephemeral-storage")
# What Pod Security's level `restricted` demands.
_RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}


def labels_of(job: StandInJob, pods: StandInSet) -> dict[str, str]:
    keys = {
        requirement.key
        for rules in (each.constraints for each in job.pod_sets)
        for terms in (rules.pod_affinity, rules.pod_anti_affinity, rules.spread)
        for term in terms
        for requirement in term.selector.requirements
    }
    copied = {_own_key(key): value for key, value in pods.labels.items() if key in keys}
    return copied | {_NAMESPACE_LABEL: pods.namespace}


def spec_of(job: StandInJob, pods: StandInSet) -> Json:
    rules = pods.constraints
    requests = format_resources({n: v for n, v in pods.requests.items() if n != "pods"})
    limits = {name: amount for name, amount in requests.items() if name not in _MAY_LACK_LIMIT}
    ports = [
        {"containerPort": p.port, "hostPort": p.port, "protocol": p.protocol, "hostIP": p.address}
        for p in rules.host_ports
    ]
    container = {
        "name": "stand-in",
        "image": "pause",
        "resources": {"requests": requests, "limits": limits},
        "ports": ports,
        "securityContext": _RESTRICTED,
    }
    return {
        "schedulerName": SCHEDULER_NAME,
        "automountServiceAccountToken": False,
        "containers": [container],
        "nodeSelector": {label.key: label.value for label in rules.node_selector},
        "tolerations": [
            {"key": one.key, "operator": one.operator, "value": one.value, "effect": one.effect}
            for one in rules.tolerations
        ],
        "affinity": _affinity(job, rules),
        "topologySpreadConstraints": [
            _spread(one, pods.namespace)
            for one in rules.spread
            if not one.preferred and one.HasField("selector")
        ],
    }


def _affinity(job: StandInJob, rules: pb.Constraints) -> Json:
    """Members that keep together follow one another's stand-ins, since no member exists."""
    nodes = [
        {"matchExpressions": _expressions(term.labels), "matchFields": _expressions(term.fields)}
        for term in rules.node_affinity.terms
    ]
    together = [
        _among_stand_ins(term) if _selects_member(term, job) else _as_written(term)
        for term in rules.pod_affinity
    ]
    apart = [
        rewrite(term)
        for term in rules.pod_anti_affinity
        if term.HasField("selector")
        for rewrite in (_as_written, _among_stand_ins)
    ]
    required = {
        "nodeAffinity": nodes and {"nodeSelectorTerms": nodes},
        "podAffinity": together,
        "podAntiAffinity": apart,
    }
    return {
        kind: {"requiredDuringSchedulingIgnoredDuringExecution": terms}
        for kind, terms in required.items()
        if terms
    }


def _selects_member(term: pb.PodTerm, job: StandInJob) -> bool:
    selector = [Requirement(r.key, r.operator, tuple(r.values)) for r in term.selector.requirements]
    return term.HasField("selector") and any(
        (each.namespace in term.namespaces or term.HasField("namespace_selector"))
        and all(requirement.is_met(dict(each.labels)) for requirement in selector)
        for each in job.pod_sets
    )


def _as_written(term: pb.PodTerm) -> Json:
    written: Json = {"topologyKey": term.topology_key, "namespaces": list(term.namespaces)}
    if term.HasField("selector"):
        written["labelSelector"] = {"matchExpressions": _expressions(term.selector.requirements)}
    if term.HasField("namespace_selector"):
        selected = _expressions(term.namespace_selector.requirements)
        written["namespaceSelector"] = {"matchExpressions": selected}
    return written


def _among_stand_ins(term: pb.PodTerm) -> Json:
    namespaces = [] if term.HasField("namespace_selector") else list(term.namespaces)
    selector = _own_selector(term.selector, namespaces)
    return {"topologyKey": term.topology_key, "labelSelector": selector}


def _spread(spread: pb.Spread, namespace: str) -> Json:
    return {
        "topologyKey": spread.topology_key,
        "labelSelector": _own_selector(spread.selector, [namespace]),
        "maxSkew": spread.max_skew,
        "minDomains": spread.min_domains or None,
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeAffinityPolicy": "Ignore" if spread.ignore_node_affinity else "Honor",
        "nodeTaintsPolicy": "Honor" if spread.honor_taints else "Ignore",
    }


def _own_selector(selector: pb.LabelSelector, namespaces: list[str]) -> Json:
    """With no `namespaces`, it selects among the stand-ins of all of them."""
    renamed = [one | {"key": _own_key(one["key"])} for one in _expressions(selector.requirements)]
    scope = {"operator": "In" if namespaces else "Exists", "values": namespaces}
    return {"matchExpressions": [*renamed, {"key": _NAMESPACE_LABEL} | scope]}


def _expressions(requirements: Iterable[pb.Requirement]) -> list[Json]:
    return [{"key": r.key, "operator": r.operator, "values": list(r.values)} for r in requirements]


def _own_key(key: str) -> str:
    return _PREFIX + hashlib.sha256(key.encode()).hexdigest()[:16]
