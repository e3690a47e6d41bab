"""One CEL expression, evaluated once for each device that it can tell from the others."""

from collections.abc import Hashable
from functools import cache
from typing import TYPE_CHECKING

from moorage_core.filters.devices import cel_text
from moorage_core.filters.devices.cel_values import tagged
from moorage_core.filters.devices.objects import Device, qualified

if TYPE_CHECKING:
    from cel_expr_python import cel

MAX_LENGTH = 10 * 1024  # as in Kubernetes
# A unit of cost is 32 characters, evaluated once. Each item in a macro costs the whole text again.
COST_LIMIT = 200_000
COST_FOR_EACH_DEVICE = 100
_RESULTS_KEPT = 100_000
_TOO_DEAR = "costs too much to evaluate"


class Selector:
    """A device on which it fails does not match. If it has a `fault`, none does."""

    _running: "Selector"

    def __init__(self, text: str) -> None:
        self.fault = ""
        self.error = ""  # on some device
        self.evaluations = 0
        self._results: dict[Hashable, bool] = {}
        self._unit, self._allowance = len(text) // 32 + 1, COST_LIMIT
        if len(text) > MAX_LENGTH:
            self.fault = f"is longer than {MAX_LENGTH} characters"
            return
        try:
            self._program = _environment().compile(cel_text.rewritten(text))
        except RecursionError:
            self.fault = "is nested too deeply"
        except RuntimeError as error:
            self.fault = f"does not compile: {_cause(error)}"
        self._names, self._domains = cel_text.names_read(text), cel_text.strings_in(text)
        self._reads: dict[tuple[str, ...], tuple[str, ...]] = {}

    def matches(self, device: Device) -> bool:
        if self.fault:
            return False
        attributes = device.attributes
        present = tuple(attributes)
        if (read := self._reads.get(present)) is None:
            read = self._reads[present] = tuple(filter(self._is_read, present))
        key = (device.profile, read, *map(attributes.__getitem__, read))
        if (result := self._results.get(key)) is None:
            if len(self._results) >= _RESULTS_KEPT:
                self._results.clear()
                self._reads.clear()
            result = self._results[key] = self._evaluate(device, read)
        return result

    def spend(self, items: int) -> None:
        self._allowance -= self._unit * max(items, 0)
        if self._allowance < 0:
            self.fault = _TOO_DEAR
            raise ValueError(self.fault)

    def _is_read(self, name: str) -> bool:
        return self._names is None or name.partition("/")[2] in self._names

    def _evaluate(self, device: Device, read: tuple[str, ...]) -> bool:
        profile = device.profile
        attributes = self._by_domain({name: device.attributes[name] for name in read})
        capacity = self._by_domain(
            {
                qualified(c.name, profile.driver): tagged("quantity", c.value)
                for c in profile.capacities
            }
        )
        seen = {"driver": profile.driver, "allowMultipleAllocations": profile.shareable}
        data = {"device": seen | {"attributes": attributes, "capacity": capacity}}
        Selector._running = self
        self.evaluations += 1
        self._allowance += COST_FOR_EACH_DEVICE
        try:
            self.spend(1)
            result = self._program.eval(data=data)
        except (RuntimeError, ValueError):  # the library has a budget of iterations too
            self.fault = _TOO_DEAR
            return False
        if (kind := result.type().name()) == "BOOL":
            return bool(result.value())
        self.error = _cause(result.value()) if kind == "ERROR" else "its result is not a bool"
        return False

    def _by_domain(self, values: dict[str, object]) -> dict[str, dict[str, object]]:
        """An unknown domain must be an empty map, and the library takes only plain ones."""
        domains: dict[str, dict[str, object]] = {name: {} for name in self._domains}
        for name, value in values.items():
            domain, _, name = name.partition("/")
            domains.setdefault(domain, {})[name] = value[0] if isinstance(value, tuple) else value
        return domains


@cache
def _environment() -> "cel.Env":
    from moorage_core.filters.devices import cel_library  # 20 MiB, for clusters with selectors

    return cel_library.environment(lambda items: Selector._running.spend(items))


def _cause(error: object) -> str:
    """Without the library's status code, or a position in the rewritten text."""
    line = str(error).partition("\n")[0].partition(": ")[2] or str(error)
    return (line.split(": ", 2)[-1] if line.startswith("ERROR: ") else line)[:200]
