"""PodDisruptionBudgets. A set of victims that breaks none is preferred, as in kube-scheduler."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from moorage_api.v1 import scheduler_pb2
from moorage_core.model import Ask
from moorage_core.model.errors import Refusal
from moorage_core.model.selectors import Selector, matches, read_selector


@dataclass(slots=True, eq=False)
class Budget:
    selector: Selector
    allowed: int


class Budgets:
    def __init__(self) -> None:
        self._by_namespace: dict[str, dict[str, Budget]] = {}

    def put(self, message: scheduler_pb2.DisruptionBudget) -> None:
        try:
            selector = read_selector(message.selector.requirements)
        except ValueError as error:
            raise Refusal(f"budget {message.name!r}: {error}") from None
        named = self._by_namespace.setdefault(message.namespace, {})
        named[message.name] = Budget(selector, message.disruptions_allowed)
        # No selector selects nothing; an empty one selects the whole namespace.
        if message.removed or not message.HasField("selector"):
            del named[message.name]
        if not named:
            del self._by_namespace[message.namespace]

    def covering(self, ask: Ask) -> list[Budget]:
        named = self._by_namespace.get(ask.labels.namespace)
        if not named or ask.hold:
            return []
        return [each for each in named.values() if matches(each.selector, ask.labels.values)]

    def breaking(self, asks: Iterable[Ask], spent: Counter[Budget]) -> set[Ask]:
        """Those that would break a budget if they went in this order. Adds them to `spent`."""
        broken = set()
        for ask in asks if self._by_namespace else ():
            for budget in self.covering(ask):
                spent[budget] += 1
                if spent[budget] > budget.allowed:
                    broken.add(ask)
        return broken

    def spend(self, asks: Iterable[Ask]) -> None:
        """Count evictions now: the next search comes long before the budget's new status."""
        for ask in asks:
            for budget in self.covering(ask):
                budget.allowed -= 1
