"""Usage up to the meter's `until`: the counters that metrics show, and what budgets have spent.

With a store they change only to what the store holds. So every replica shows the same, and no
counter falls in a restart, which Prometheus would take for a new start from zero.
"""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from heapq import nlargest

from moorage_api.v1 import usage_pb2 as pb
from moorage_core.cluster.meter import Meter
from moorage_core.config.settings import PERIODS
from moorage_core.model.budget import period_at
from moorage_core.model.usage import Load, payer_of

# Users make queues and resources without limit, and all of this must fit in one object.
MAX_SERIES = 1000
MAX_RESOURCES = 24  # beside those that the nodes have
MAX_PAYERS = 4000
IDLE_SECONDS = 7 * 86_400
"""A series that has not risen for so long gives its place up."""
OTHER = "(other)"

SeriesKey = tuple[str, str, str]  # the queue, the instance type and the flavor


@dataclass(slots=True)
class Series:
    amounts: dict[str, float] = field(default_factory=dict)
    time: float = 0.0


@dataclass(slots=True)
class Totals:
    series: dict[SeriesKey, Series] = field(default_factory=dict)
    spending: dict[str, list[float]] = field(default_factory=dict)
    """By payer, the GPU-seconds of each of the periods that `until` lies in."""

    def spent(self, meter: Meter, period: str, now: float) -> dict[str, float]:
        """The GPU-seconds of each payer in the period that `now` lies in."""
        start, index = period_at(period, now)[0], PERIODS.index(period)
        spent = gpus_by_payer(meter.between(start, now))
        for payer, amounts in self.spending.items() if start <= meter.until else ():
            spent[payer] = spent.get(payer, 0) + amounts[index]
        return spent

    def later(
        self, meter: Meter, until: float, used: Mapping[Load, float], offered: Container[str]
    ) -> "Totals":
        """What they will be then. `used` is what the meter has until then."""
        series = {
            key: Series(dict(each.amounts), each.time)
            for key, each in self.series.items()
            if each.time > until - IDLE_SECONDS
        }
        names = {name for each in series.values() for name in each.amounts}
        for load, seconds in used.items():
            key = load.row.series
            if key not in series and len(series) >= MAX_SERIES:
                key = (OTHER, OTHER, "")
            each = series.get(key) or series.setdefault(key, Series())
            each.time, amounts = until, each.amounts
            for name, amount in load.amounts:
                if name in names or name in offered or len(names) < MAX_RESOURCES:
                    names.add(name)
                    amounts[name] = amounts.get(name, 0) + amount * seconds
        spending: dict[str, list[float]] = {}
        whole = gpus_by_payer(used)
        for index, period in enumerate(PERIODS):
            start = period_at(period, until)[0]
            goes_on = start <= meter.until
            earlier = {payer: each[index] for payer, each in self.spending.items() if goes_on}
            more = whole if goes_on else gpus_by_payer(meter.between(start, until))
            for payer in earlier | more:
                if total := earlier.get(payer, 0) + more.get(payer, 0):
                    spending.setdefault(payer, [0.0] * len(PERIODS))[index] = total
        if len(spending) > MAX_PAYERS:
            spending = dict(nlargest(MAX_PAYERS, spending.items(), key=lambda item: item[1][::-1]))
        return Totals(series, spending)

    def write(self, message: pb.UsageTotals) -> None:
        for (queue, kind, flavor), each in self.series.items():
            series = message.series.add(queue=queue, instance_type=kind, flavor=flavor)
            series.resource_seconds.update(each.amounts)
            series.time = each.time
        for payer, amounts in self.spending.items():
            message.spending.add(queue=payer, gpu_seconds=amounts)

    @classmethod
    def read(cls, message: pb.UsageTotals) -> "Totals":
        series = {
            (one.queue, one.instance_type, one.flavor): Series(dict(one.resource_seconds), one.time)
            for one in message.series
        }
        return cls(series, {one.queue: list(one.gpu_seconds) for one in message.spending})


def gpus_by_payer(times: Mapping[Load, float]) -> dict[str, float]:
    """Each kind of pod's GPUs times its number, added up for its queue and for those above."""
    by_queue: dict[str, float] = {}
    for load, number in times.items():
        if load.gpus:
            by_queue[load.row.queue] = by_queue.get(load.row.queue, 0) + load.gpus * number
    total: dict[str, float] = {}
    for path, amount in by_queue.items():
        for payer in _payers(path):
            total[payer] = total.get(payer, 0) + amount
    return total


@lru_cache(maxsize=2 * MAX_PAYERS)
def _payers(path: str) -> tuple[str, ...]:
    if (payer := payer_of(path)) != path:
        return (payer,)
    names = path.split(".")
    return tuple(".".join(names[: depth + 1]) for depth in range(len(names)))
