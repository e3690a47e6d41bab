"""Totals that scheduling has no use for, and so does not keep: they are counted when asked for."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from moorage_core.engine.scheduler import Scheduler
from moorage_core.jobs.workload import Workload
from moorage_core.model import Application, Ask, AskState, Queue, Resource, Shape, Usage
from moorage_core.model.resource import add
from moorage_core.query.slices import Sliced, batches

# Looking up a member of an enum costs more than all else that is done for a pod.
_BOUND, _STRANDED, _GONE = AskState.BOUND, AskState.STRANDED, AskState.GONE


@dataclass(slots=True)
class Tally:
    running_pods: int = 0
    pending_pods: int = 0
    pending: Resource = field(default_factory=dict)
    applications: int = 0
    counted_applications: int = 0  # as YuniKorn counts them


Census = defaultdict[Queue, Tally]  # each queue's tally includes the queues below it


def take_census(s: Scheduler) -> Sliced[Census]:
    partition = s.partition
    census: Census = defaultdict(Tally)
    for workloads in batches(s.jobs.of, 50):
        for workload in s.jobs.workloads(workloads):
            for queue in workload.app.queue.lineage:
                _enter_workload(census[queue], workload)
        yield
    for batch in batches(partition.asks.values()):
        groups = Counter((ask.app.queue, *_group(ask)) for ask in batch if ask.app)
        for (leaf, runs, shape), count in groups.items():
            for queue in leaf.lineage:
                _enter(census[queue], runs, shape, count)
        yield
    for leaves in batches(partition.queues.values()):
        for leaf in leaves:
            counted = len({app.counts_as or app.id for app in leaf.applications.values()})
            for queue in leaf.lineage:
                census[queue].applications += len(leaf.applications)
                census[queue].counted_applications += counted
        yield
    return census


def tally_of(s: Scheduler, app: Application) -> Sliced[Tally]:
    tally = Tally()
    if workload := s.jobs.workload_of(app):
        _enter_workload(tally, workload)
    for batch in batches(app.asks.values()):
        for (runs, shape), count in Counter(map(_group, batch)).items():
            _enter(tally, runs, shape, count)
        yield
    return tally


def usage_until(now: float, ended: Usage, asks: Iterable[Ask]) -> Sliced[Usage]:
    """An ask that ends during the count may be missed, but is never counted twice."""
    total = ended.copy()
    for batch in batches(asks):
        for ask in batch:
            if ask.app:
                total.count(ask, now)
        yield
    return total


def _enter_workload(tally: Tally, workload: Workload) -> None:
    """A Workload in line counts as the pods that it will have."""
    if workload.wants_admission and not workload.app.asks:
        for pod_set, count in zip(workload.spec.pod_sets, workload.counts().values(), strict=True):
            tally.pending_pods += count
            add(tally.pending, workload.account.charges_of(pod_set).items(), count)


def _group(ask: Ask) -> tuple[bool | None, Shape]:
    """True if it runs and False if it waits. A hold does neither: it is only room for a pod."""
    if ask.hold or ask.state is _STRANDED or ask.state is _GONE:
        return None, ask.shape
    return ask.state is _BOUND, ask.shape


def _enter(tally: Tally, runs: bool | None, shape: Shape, count: int) -> None:
    if runs:
        tally.running_pods += count
    elif runs is not None:
        tally.pending_pods += count
        add(tally.pending, shape.charges, count)
