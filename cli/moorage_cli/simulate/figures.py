"""What a replay amounts to: waits, utilisation, fragmentation, preemptions and usage."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil, inf
from statistics import fmean

from moorage_cli.simulate.replay import Job, Outcome
from moorage_cli.simulate.trace import GPU

_SIZES = ((1, "1 pod"), (7, "2-7 pods"), (31, "8-31 pods"), (inf, "32+ pods"))
_POINTS = 240


@dataclass(frozen=True, slots=True)
class Waits:
    """Seconds from a job's being complete to its first start."""

    jobs: int
    mean: float
    p50: float
    p95: float
    max: float


@dataclass(frozen=True, slots=True)
class Spans:
    """How many domains of one level, such as racks, the gangs ran in."""

    gangs: int
    in_one: int
    mean: float
    max: int


@dataclass(frozen=True, slots=True)
class Figures:
    pods_run: int
    never_ran: dict[str, str]
    seconds: float
    waits_by_queue: dict[str, Waits]
    waits_by_size: dict[str, Waits]
    utilisation: dict[str, float]  # over the whole replay
    # The share of the free GPUs that is on nodes with some GPU in use, averaged over time.
    fragmentation: float | None
    preemptions: int
    moves: int  # pods that consolidation evicted
    capped: int  # pods stopped for a run-time limit
    spans: dict[str, Spans]  # by level
    usage_by_instance_type: dict[str, dict[str, float]]
    timeline: dict[str, list[tuple[float, float]]]  # for each resource: seconds, share in use


def summarise(outcome: Outcome) -> Figures:
    waits = dict(_waits(outcome))
    by_queue: defaultdict[str, list[float]] = defaultdict(list)
    by_size: dict[str, list[float]] = {label: [] for _, label in _SIZES}
    for job, wait in waits.items():
        by_queue[job.label].append(wait)
        by_size[next(label for most, label in _SIZES if job.size <= most)].append(wait)
    capacity: Counter[str] = Counter()
    for amounts in outcome.capacities.values():
        capacity.update(amounts)
    timeline = {
        name: _timeline(outcome, name, whole)
        for name, whole in sorted(capacity.items())
        if whole and name != "pods"
    }
    return Figures(
        pods_run=len({run.pod.name for run in outcome.runs}),
        never_ran=outcome.never_ran,
        seconds=outcome.end - outcome.begin,
        waits_by_queue={name: _spread(by_queue[name]) for name in sorted(by_queue)},
        waits_by_size={label: _spread(each) for label, each in by_size.items() if each},
        utilisation={name: fmean(y for _, y in points) for name, points in timeline.items()},
        fragmentation=_fragmentation(outcome) if capacity[GPU] else None,
        preemptions=sum(run.evicted and not run.moved for run in outcome.runs),
        moves=sum(run.moved for run in outcome.runs),
        capped=sum(run.capped for run in outcome.runs),
        spans=dict(_spans(outcome)),
        usage_by_instance_type=dict(sorted(outcome.usage.items())),
        timeline=timeline,
    )


def _waits(outcome: Outcome) -> Iterator[tuple[Job, float]]:
    seen = set()
    for run in outcome.runs:
        job = run.pod.job
        if job not in seen and not run.pod.ask.node:
            seen.add(job)
            created = (pod.ask.created for pod in job.pods.values() if pod.ask.created <= run.start)
            yield job, run.start - max(created, default=run.start)


def _spans(outcome: Outcome) -> Iterator[tuple[str, Spans]]:
    """A pod that ran more than once counts where it ran last."""
    gangs: defaultdict[Job, dict[str, str]] = defaultdict(dict)
    for run in outcome.runs if outcome.domains else ():
        if run.pod.job.size > 1:
            gangs[run.pod.job][run.pod.name] = run.node
    for level, domains in outcome.domains.items():
        counts = [len({domains.get(n, n) for n in nodes.values()}) for nodes in gangs.values()]
        if counts:
            yield level, Spans(len(counts), counts.count(1), fmean(counts), max(counts))


def _spread(waits: list[float]) -> Waits:
    ordered = sorted(waits)
    p50, p95 = (ordered[ceil(share * len(ordered)) - 1] for share in (0.5, 0.95))
    return Waits(len(ordered), fmean(ordered), p50, p95, ordered[-1])


def _changes(outcome: Outcome, resource: str) -> list[tuple[float, float, str]]:
    changes = []
    for run in outcome.runs:
        if amount := dict(run.requests).get(resource):
            changes.append((max(run.start, outcome.begin), amount, run.node))
            changes.append((min(run.end, outcome.end), -amount, run.node))
    return sorted(changes)


def _timeline(outcome: Outcome, resource: str, whole: int) -> list[tuple[float, float]]:
    """The mean share in use during each of some equal spans."""
    span = (outcome.end - outcome.begin) / _POINTS
    if span <= 0:  # as for a snapshot in which nothing ends
        running = (run.requests for run in outcome.runs if run.end > outcome.end)
        return [(0.0, sum(dict(each).get(resource, 0) for each in running) / whole)]
    changes = _changes(outcome, resource)[::-1]
    points, used = [], 0.0
    for point in range(_POINTS):
        end = outcome.begin + (point + 1) * span
        area = used * span
        while changes and changes[-1][0] < end:
            moment, change, _ = changes.pop()
            area += change * (end - moment)
            used += change
        points.append((point * span, max(area / span / whole, 0.0)))
    return points


def _fragmentation(outcome: Outcome) -> float:
    if outcome.end <= outcome.begin:  # one instant is measured like a second of it
        outcome = replace(outcome, end=outcome.begin + 1)
    sizes = {node: amounts.get(GPU, 0) for node, amounts in outcome.capacities.items()}
    used = defaultdict[str, float](float)
    free, scattered = sum(sizes.values()), 0.0
    free_time = scattered_time = 0.0
    last = outcome.begin
    for moment, change, node in [*_changes(outcome, GPU), (outcome.end, 0, "")]:
        free_time += free * (moment - last)
        scattered_time += scattered * (moment - last)
        last, size = moment, sizes.get(node, 0)
        scattered -= size - used[node] if used[node] else 0
        used[node] += change
        scattered += size - used[node] if used[node] else 0
        free -= change
    return scattered_time / free_time if free_time > 0 else 0.0
