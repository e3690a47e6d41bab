"""Counters and histograms of what has happened."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric

from moorage_core.engine import Engine
from moorage_core.model.decisions import Bound, Decision, Evict, Rejected, WorkloadDecision
from moorage_core.server.metrics.labels import MAX_QUEUES, OTHER, FirstComers


class Histogram:
    """The library's own takes two locks for each value, which one thread has no need of."""

    def __init__(self, name: str, about: str, bounds: Sequence[float]) -> None:
        self._name, self._about, self._bounds = name, about, bounds
        self._counts = [0] * (len(bounds) + 1)
        self._sum = 0.0

    def observe(self, seconds: float) -> None:
        if seconds < 0:  # The clock that dated a pod may be ahead of this one.
            seconds = 0.0
        self._counts[bisect_left(self._bounds, seconds)] += 1
        self._sum += seconds

    def family(self) -> Metric:
        edges = [*(str(float(bound)) for bound in self._bounds), "+Inf"]
        buckets = list(zip(edges, accumulate(self._counts), strict=True))
        return HistogramMetricFamily(self._name, self._about, buckets, self._sum)


class Recorded:
    def __init__(self, engine: Engine) -> None:
        self.stream_lag = Histogram(
            "moorage_stream_lag_seconds",
            "From receiving a batch of commands to having applied it.",
            (0.001, 0.005, 0.025, 0.1, 0.5, 1, 2.5, 10),
        )
        self._waits = Histogram(
            "moorage_pod_wait_seconds",
            "From a pod's creation to its placement.",
            (0.01, 0.1, 0.5, 1, 2.5, 10, 30, 120, 600, 1800, 3600, 4 * 3600, 24 * 3600),
        )
        self._engine = engine
        self._queue_label = FirstComers(MAX_QUEUES)
        self._allocations: Counter[str] = Counter()
        self._preemptions: Counter[tuple[str, str]] = Counter()
        self._rejections: Counter[str] = Counter()

    def note(self, decision: Decision) -> None:
        if type(decision) is Bound:
            self._allocations[decision.partition] += 1
            self._waits.observe(decision.waited)
        elif type(decision) is Evict:
            self._preempted(decision.partition, decision.application, whole=False)
        elif type(decision) is WorkloadDecision and decision.message.HasField("preempted"):
            self._preempted(decision.partition, decision.message.application, whole=True)
        elif type(decision) is Rejected:
            self._rejections[decision.subject.name.lower()] += 1

    def _preempted(self, partition: str, application: str, whole: bool) -> None:
        s = self._engine.partitions.get(partition)
        app = s.partition.applications.get(application) if s else None
        queue = self._queue_label(app.queue.path) if app else OTHER
        self._preemptions[partition, queue] += max(len(app.asks), 1) if app and whole else 1

    def families(self) -> Iterator[Metric]:
        yield self._waits.family()
        yield self.stream_lag.family()
        placed = CounterMetricFamily("moorage_allocations", "Pods placed.", labels=["partition"])
        preempted = CounterMetricFamily(
            "moorage_preemptions", "Pods evicted, by their queue.", labels=["partition", "queue"]
        )
        # A series that starts at zero lets rate() see the first increase.
        for partition in self._engine.partitions:
            placed.add_metric([partition], self._allocations[partition])
            self._preemptions.setdefault((partition, OTHER), 0)
        for labels, count in self._preemptions.items():
            preempted.add_metric(labels, count)
        refused = CounterMetricFamily("moorage_rejections", "Items refused.", labels=["subject"])
        for subject, count in self._rejections.items():
            refused.add_metric([subject], count)
        yield from (placed, preempted, refused)
