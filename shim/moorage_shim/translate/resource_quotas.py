"""ResourceQuotas, as far as they limit the room that a namespace takes on nodes."""

from contextlib import suppress
from typing import NamedTuple

from msgspec import field

from moorage_api.quantity import QuantityError, parse_quantity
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


class _Scope(Fields):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()

    def selects(self, pod: Traits) -> bool:
        if self.scope_name == "PriorityClass":
            labels = {"class": pod.priority_class} if pod.priority_class else {}
            return Requirement("class", self.operator, self.values).is_met(labels)
        return {
            "Terminating": pod.has_deadline,
            "NotTerminating": not pod.has_deadline,
            "BestEffort": pod.best_effort,
            "NotBestEffort": not pod.best_effort,
        }.get(self.scope_name, False)


class _Selector(Fields):
    match_expressions: tuple[_Scope, ...] = ()


class _Spec(Fields):
    hard: Quantities = field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    scope_selector: _Selector = field(default_factory=_Selector)


class ResourceQuota(Object):
    spec: _Spec = field(default_factory=_Spec)

    def selects(self, pod: Traits) -> bool:
        scopes = *map(_Scope, self.spec.scopes), *self.spec.scope_selector.match_expressions
        return all(scope.selects(pod) for scope in scopes)

    def limits(self) -> Amounts:
        """The most that pods may request. No request exceeds its limit, so `limits.*` count too."""
        most: Amounts = {}
        for key, quantity in self.spec.hard.items():
            name = key.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")
            with suppress(QuantityError):  # Only a size beyond all counting can fail.
                amount = parse_quantity(name, quantity)
                most[name] = min(amount, most.get(name, amount))
        return most
