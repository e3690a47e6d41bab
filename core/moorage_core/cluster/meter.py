"""What the pods have used since `until`, the time up to which the totals count.

Pods that have run since before then are only counted, by their likes. The rest have a `Run`, under
their key: a pod that is reported again, in a snapshot or under another application, carries on
with the one that it had, so none of its seconds counts twice.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from math import inf

from moorage_core.model import Amounts, Application, Ask, AskState
from moorage_core.model.resource import gpus_of
from moorage_core.model.usage import Load, Row

MAX_RUNS = 500_000
"""If a store takes nothing for so long, the oldest of those that have ended are given up."""
_BOUND = AskState.BOUND


@dataclass(slots=True)
class Run:
    load: Load
    start: float
    end: float = inf
    is_presumed: bool = False
    """Its end is only when it was last known to run."""


@lru_cache(maxsize=1 << 14)
def load_of(queue: str, user: str, instance_type: str, flavor: str, amounts: Amounts) -> Load:
    return Load(Row(queue, user[:253], instance_type, flavor), amounts, gpus_of(amounts))


class Meter:
    def __init__(self) -> None:
        self.until = 0.0
        self.stored = False
        """Whether a client keeps the totals. If none does, a pod counts from when it was seen."""
        self.begun: list[Ask] = []
        """Placed by this core and not yet looked at, which keeps that off the path of a pod."""
        self.runs: dict[Hashable, Run] = {}
        self._steady: Counter[Load] = Counter()

    def catch_up(self, most: int | None = None) -> None:
        begun = self.begun
        for _ in range(len(begun) if most is None else min(most, len(begun))):
            self.start(begun.pop())

    def start(self, ask: Ask, seen: float = 0.0) -> None:
        """`seen` is when its client said that it runs, if this core did not place it."""
        app, binding = ask.app, ask.binding
        if ask.load or ask.hold or ask.state is not _BOUND or binding is None:
            return
        start, earlier = binding.bind_time, self.runs.get(ask.key)
        if earlier and earlier.end <= start:  # the key is used again
            self.runs[object()], earlier = self.runs.pop(ask.key), None
        if earlier and earlier.load.row.of_workload and not (app and app.queue.external):
            ask.load = earlier.load  # its Workload has been deleted
        elif app is not None:
            ask.load = _load(ask, app)
        else:
            return
        if earlier and earlier.end < inf:
            ask.metered = max(ask.metered, earlier.end)
        if not self.stored:
            start = earlier.start if earlier else max(start, seen)
        elif ask.blocked or not ask.running:  # its bind may be slow, or fail: `correct` will say
            start = inf
        self.runs[ask.key] = Run(ask.load, start)

    def stop(self, ask: Ask, end: float, is_presumed: bool = False) -> None:
        self.start(ask)
        load, ask.load = ask.load, None
        if load is None:
            return
        assert ask.binding is not None
        if (run := self.runs.get(ask.key)) is None:
            self._count(load, -1)
            run = self.runs[ask.key] = Run(load, min(ask.binding.bind_time, self.until))
        run.end, run.is_presumed = end, is_presumed

    def cancel(self, ask: Ask) -> None:
        """It never ran after all."""
        if ask.load is not None and self.runs.pop(ask.key, None) is None:
            self._count(ask.load, -1)
        ask.load = None

    def changed(self, ask: Ask) -> Load | None:
        """What it is now, if it has been resized or moved to another queue."""
        old, app = ask.load, ask.app
        if old is None or app is None:
            return None
        # A Workload's pod keeps its flavor when the admission has gone.
        new = load_of(*old.row, ask.shape.charges) if old.row.of_workload else _load(ask, app)
        return None if new == old else new

    def replace(self, ask: Ask, load: Load) -> None:
        """It counts as that from `until` on."""
        if run := self.runs.get(ask.key):
            run.load = load
        elif ask.load:
            self._count(ask.load, -1)
            self._count(load, 1)
        ask.load = load

    def correct(self, key: str, start: float, end: float) -> bool:
        """Take a pod's own times, if it has a run. An end counts once it has been released."""
        if (run := self.runs.get(key)) is not None:
            run.start = start
            if end and run.end < inf:
                run.end, run.is_presumed = end, False
        return run is not None

    def estimate_ends(self, latest: float) -> None:
        """No more will be told of the pods that vanished before then. Each ended halfway."""
        for run in self.runs.values():
            if run.is_presumed and run.end < latest:
                # In whole seconds, as its start is.
                run.end, run.is_presumed = (run.end + latest) / 2 // 1, False

    def between(self, since: float, until: float) -> dict[Load, float]:
        """The seconds that each kind of pod has run. Nothing before `self.until` is known."""
        self.catch_up()
        since = max(since, self.until)
        if until <= since:
            return {}
        seconds = {load: pods * (until - since) for load, pods in self._steady.items()}
        for run in self.runs.values():
            if (span := min(run.end, until) - max(run.start, since)) > 0:
                seconds[run.load] = seconds.get(run.load, 0) + span
        return seconds

    def running(self) -> Iterator[tuple[Load, int]]:
        self.catch_up()
        yield from self._steady.items()
        yield from ((run.load, 1) for run in self.runs.values() if run.end == inf)

    def advance(self, until: float, asks: Iterable[Ask]) -> None:
        """The totals now count up to there. The asks are read only if that is a step back."""
        if until < self.until:  # the store was restored from a backup
            for ask in asks:
                if ask.load and ask.binding and ask.key not in self.runs:
                    self._count(ask.load, -1)
                    self.runs[ask.key] = Run(ask.load, ask.binding.bind_time)
        self.until, runs, self.runs = until, self.runs, {}
        for key, run in runs.items():
            if run.end == inf and run.start <= until:
                self._steady[run.load] += 1
            elif run.end > until:
                self.runs[key] = run

    def shed(self) -> None:
        if len(self.runs) > MAX_RUNS:
            ended = (key for key, run in self.runs.items() if run.end < inf)
            for key in list(islice(ended, MAX_RUNS // 10)):
                del self.runs[key]

    def _count(self, load: Load, times: int) -> None:
        self._steady[load] += times
        if not self._steady[load]:
            del self._steady[load]


def _load(ask: Ask, app: Application) -> Load:
    assert ask.binding is not None
    kind, flavor = ask.binding.instance_type, app.account.flavor_of(ask)
    return load_of(app.queue.path, app.user, kind, flavor, ask.shape.charges)
