"""ResourceQuotas, as far as they limit the room that a namespace takes on nodes."""

from contextlib import suppress
from typing import NamedTuple

from msgspec import field

from moorage_api.quantity import QuantityError, parse_quantity
from moorage_api.v1 import constraints_pb2
from moorage_api.v1.scheduler_pb2 import NamespaceQuota
from moorage_shim.kube.meta import Fields, Kind, Object
from moorage_shim.kube.objects import PodSpec, Quantities
from moorage_shim.translate.constraints_fields import Requirement
from moorage_shim.translate.cost import Amounts

RESOURCE_QUOTAS = Kind("v1", "resourcequotas")


class Traits(NamedTuple):
    """What a quota's scopes select pods by."""

    priority_class: str
    has_deadline: bool
    best_effort: bool

    @classmethod
    def of(cls, spec: PodSpec, cost: Amounts) -> "Traits":
        best_effort = not (cost.get("cpu") or cost.get("memory"))
        return cls(spec.priority_class_name, bool(spec.active_deadline_seconds), best_effort)

    def scopes(self) -> dict[str, str]:
        """As labels, so that a scope is a requirement on them."""
        return {
            "Terminating" if self.has_deadline else "NotTerminating": "",
            "BestEffort" if self.best_effort else "NotBestEffort": "",
        } | ({"PriorityClass": self.priority_class} if self.priority_class else {})


class _Scope(Fields):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class _Selector(Fields):
    match_expressions: tuple[_Scope, ...] = ()


class _Spec(Fields):
    hard: Quantities = field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    scope_selector: _Selector = field(default_factory=_Selector)


class _Status(Fields):
    used: Quantities = field(default_factory=dict)


class ResourceQuota(Object):
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    def scopes(self) -> list[Requirement]:
        scopes = *map(_Scope, self.spec.scopes), *self.spec.scope_selector.match_expressions
        return [Requirement(each.scope_name, each.operator, each.values) for each in scopes]

    def selects(self, pod: Traits) -> bool:
        return all(scope.is_met(pod.scopes()) for scope in self.scopes())

    def limits(self, less: Quantities | None = None) -> Amounts:
        """The most that pods may request. No request exceeds its limit, so `limits.*` count too."""
        most: Amounts = {}
        for key, quantity in self.spec.hard.items():
            name = key.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")
            with suppress(QuantityError):  # Only a size beyond all counting can fail.
                used = parse_quantity(name, (less or {}).get(key, 0))
                amount = max(parse_quantity(name, quantity) - used, 0)
                most[name] = min(amount, most.get(name, amount))
        return most


def quota_message(quota: ResourceQuota, *, removed: bool) -> NamespaceQuota:
    return NamespaceQuota(
        namespace=quota.metadata.namespace,
        name=quota.metadata.name,
        scopes=[
            constraints_pb2.Requirement(key=each.key, operator=each.operator, values=each.values)
            for each in quota.scopes()
        ],
        left=quota.limits(less=quota.status.used),
        removed=removed,
    )
