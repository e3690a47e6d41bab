"""Hours of arrivals and completions in virtual time, to show whether memory stays flat.

It runs in this process: the engine is handed its clock, and the observers that a real core has
are subscribed, since their buffers count too.
"""

from __future__ import annotations

import gc
import heapq
import os
import random
import sys
import time
from collections.abc import Callable

from moorage_cli.bench.ledger import BenchError
from moorage_cli.bench.results import Curve, Figures, Result
from moorage_cli.bench.usage import memory_mib
from moorage_cli.bench.workload import APP_LABEL, CORE, GIB, Options, make_nodes, queue_file
from moorage_core.config import parse_config
from moorage_core.engine import Engine, commands
from moorage_core.model import Labels, ShapeSpec
from moorage_core.model.decisions import Bound, Rejected
from moorage_core.query.status import Contacts
from moorage_core.server.observe import Observer

EPOCH = 1_700_000_000.0
SAMPLES = 20
LARGEST_JOB = 8
SECONDS_PER_NODE_CHANGE = 10


class _Churn:
    """Nothing is used twice: every job has a new name, user, label and shape."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._chance = random.Random(options.seed)
        self.engine = Engine(parse_config(queue_file(options)))
        self._observer = Observer(self.engine, Contacts())
        self._nodes = make_nodes(options)
        self._endings: list[tuple[float, str]] = []
        self._jobs = self._sent = self.placed = 0
        self.now = EPOCH
        for index in range(options.nodes):
            self._add_node(index)

    def pass_second(self) -> None:
        self.now += 1
        elapsed = round(self.now - EPOCH)
        while self._endings and self._endings[0][0] <= self.now:
            self._apply(commands.RemoveApplication(heapq.heappop(self._endings)[1]))
        if elapsed % SECONDS_PER_NODE_CHANGE == 0:
            self._replace_node(self._chance.randrange(len(self._nodes)))
        while self._sent < elapsed * self._options.rate:
            self._submit_job()
        while self.engine.run(self.now, 1000):
            pass
        decisions = self.engine.drain()
        self._observer.record(decisions, self.now)
        for decision in decisions:
            if isinstance(decision, Rejected):
                raise BenchError(f"the engine refused {decision.id}: {decision.cause}")
            self.placed += isinstance(decision, Bound)

    def _submit_job(self) -> None:
        self._jobs += 1
        name, queue = f"job-{self._jobs}", f"root.q{self._jobs % self._options.queues}"
        self._apply(commands.AddApplication(name, queue, f"user-{self._jobs}"))
        shape = ShapeSpec((("cpu", CORE), ("memory", GIB + self._jobs)))
        labels = Labels.of("default", {APP_LABEL: name})
        for index in range(self._chance.randint(1, LARGEST_JOB)):
            self._apply(commands.PutAsk(f"{name}-{index}", name, shape, labels=labels))
            self._sent += 1
        life = self._chance.expovariate(1) * self._options.lifetime
        heapq.heappush(self._endings, (self.now + life, name))

    def _replace_node(self, index: int) -> None:
        old = self._nodes[index]
        self._apply(commands.RemoveNode(old.name))
        self._nodes[index] = old._replace(name=f"node-{index}-{self.now:.0f}")
        self._add_node(index)

    def _add_node(self, index: int) -> None:
        node = self._nodes[index]
        capacity = {"cpu": node.cpu, "memory": node.memory}
        self._apply(commands.AddNode(node.name, dict(capacity), labels=node.labels))

    def _apply(self, command: commands.Command) -> None:
        self.engine.apply(command, self.now)


def run_churn(options: Options, progress: Callable[[int, int], None]) -> Result:
    """Growth is taken over the second half, once the bounded buffers have had time to fill."""
    churn, seconds = _Churn(options), max(2, round(options.seconds))
    started, cpu = time.perf_counter(), time.process_time()
    memory: Curve = []
    objects: Curve = []
    for second in range(1, seconds + 1):
        churn.pass_second()
        if second % max(1, seconds // SAMPLES) == 0:
            gc.collect()
            memory.append((second / 60, memory_mib(os.getpid(), peak=False) or 0))
            objects.append((second / 60, sys.getallocatedblocks()))
            progress(second, seconds)
    took = time.perf_counter() - started
    churn.engine.check_invariants()
    figures: Figures = {
        "pods": churn.placed,
        "seconds": took,
        "pods_per_s": churn.placed / took,
        "cpu_seconds": time.process_time() - cpu,
        "peak_mib": max(mib for _, mib in memory) or None,
        "memory_growth_percent": _growth(memory),
        "object_growth_percent": _growth(objects),
    }
    return Result("churn", "engine", options, figures, {"memory": memory, "objects": objects})


def _growth(curve: Curve) -> float | None:
    middle, last = curve[(len(curve) - 1) // 2][1], curve[-1][1]
    return 100 * (last / middle - 1) if middle else None
