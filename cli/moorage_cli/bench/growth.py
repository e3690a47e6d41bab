"""The engine's CPU time for one event behind a backlog, and behind a tenth of that backlog.

Hardly any two waiting pods or jobs are alike, as on a real cluster.
"""

from __future__ import annotations

import os
import random
from collections.abc import Callable, Iterator
from itertools import count, islice

from moorage_cli.bench.engine_driver import (
    EPOCH,
    NODE_CORES,
    RACK_NODES,
    EngineDriver,
    sized,
    without_collections,
)
from moorage_cli.bench.ledger import BenchError
from moorage_cli.bench.results import Figures, Result
from moorage_cli.bench.usage import memory_mib
from moorage_cli.bench.workload import URGENT, Options
from moorage_core.engine import commands
from moorage_core.model import GangSpec, PodSet

SECONDS_BETWEEN_EVENTS = 0.25
_SECONDS_TO_REST = (0, 2.5, 5, 5)

Events = Iterator[str]
"""Each names what ends next. What is submitted in between is not timed."""
Play = Callable[[Options, int, random.Random], tuple[EngineDriver, Events]]


def _steadily(driver: EngineDriver, backlog: int, submit: Callable[[], object]) -> Events:
    """The oldest that runs ends each time, and newcomers keep the backlog as long as it is."""
    submitted = 0
    while True:
        while (waiting := submitted - driver.heard["started"]) < backlog:
            for _ in range(backlog - waiting):
                submit()
            submitted += backlog - waiting
            driver.settle()
        if driver.now == EPOCH:
            _rest(driver)
            while driver.evicted:
                driver.finish(next(iter(driver.evicted)))
                driver.settle()
        if not (driver.evicted or driver.running):
            raise BenchError("none of the waiting work fits, so nothing can end: add --nodes")
        yield next(iter(driver.evicted or driver.running))


def _rest(driver: EngineDriver) -> None:
    for seconds in _SECONDS_TO_REST:
        driver.settle(seconds)


def _release(options: Options, size: int, chance: random.Random) -> tuple[EngineDriver, Events]:
    driver, names = EngineDriver(options, options.nodes), map("pod-{}".format, count())

    def submit() -> None:
        name, requests = next(names), sized(chance, chance.choice((1, 2, 4, 8)))
        driver.apply(commands.AddApplication(name, "root.q0", max_runtime=driver.run_limit()))
        driver.apply(commands.PutAsk(name, name, driver.shape(requests)))

    return driver, _steadily(driver, size, submit)


def _gangs(options: Options, size: int, chance: random.Random) -> tuple[EngineDriver, Events]:
    driver, numbers = EngineDriver(options, options.nodes, options.queues), count()

    def submit() -> None:
        number, members = next(numbers), chance.randint(2, 8)
        name, queue = f"gang-{number}", f"root.q{number % options.queues}"
        shape = driver.shape(sized(chance, chance.choice((4, 8, 16))))
        gang = GangSpec((PodSet("main", members, shape),))
        driver.apply(
            commands.AddApplication(name, queue, gang=gang, max_runtime=driver.run_limit())
        )
        for index in range(members):
            driver.apply(commands.PutAsk(f"{name}-{index}", name, shape, pod_set="main"))

    return driver, _steadily(driver, size, submit)


def _workloads(driver: EngineDriver, queues: int, size: int, chance: random.Random) -> Events:
    numbers = count()
    return _steadily(driver, size, lambda: driver.submit_small(next(numbers) % queues, chance))


def _quota(options: Options, size: int, chance: random.Random) -> tuple[EngineDriver, Events]:
    driver = EngineDriver(options, options.nodes)
    driver.put_queues(options.queues, NODE_CORES, options.queues)
    return driver, _workloads(driver, options.queues, size, chance)


def _room(options: Options, size: int, chance: random.Random) -> tuple[EngineDriver, Events]:
    driver = EngineDriver(options, options.nodes)
    driver.put_queues(options.queues, 100 * options.nodes * NODE_CORES, options.queues)
    return driver, _workloads(driver, options.queues, size, chance)


def _reclaim(options: Options, size: int, chance: random.Random) -> tuple[EngineDriver, Events]:
    """Half of the queues borrow all that the others own. Those then want it back."""
    driver = EngineDriver(options, 2 * max(size, RACK_NODES))
    driver.put_queues(size + 1, NODE_CORES, size + 1)
    borrowers, owners = range(0, size + 1, 2), range(1, size + 1, 2)
    for number in range(4 * (size + 1)):
        driver.submit(borrowers[number % len(borrowers)], 1, sized(chance, NODE_CORES // 4))
    driver.settle()
    for queue in (*owners, *borrowers) * 5:
        driver.submit(queue, 1, sized(chance, NODE_CORES // 4))
    _rest(driver)
    return driver, _at_random(driver, chance)


def _at_random(driver: EngineDriver, chance: random.Random) -> Events:
    while driver.running:
        yield chance.choice(list(driver.running))


def _victims(options: Options, size: int, chance: random.Random) -> tuple[EngineDriver, Events]:
    """One gang has preempted a Workload on every node."""
    driver = EngineDriver(options, size)
    driver.put_queues(1, size * NODE_CORES, 1)
    for _ in range(size):
        driver.submit(0, 1, sized(chance, NODE_CORES))
    driver.settle()
    driver.submit(0, size, sized(chance, NODE_CORES), URGENT)
    _rest(driver)
    return driver, iter(chance.sample(list(driver.evicted), size))


PLAYS: dict[str, Play] = {
    "release-sizes": _release,
    "release-gangs": _gangs,
    "finish-quota": _quota,
    "finish-room": _room,
    "finish-reclaim": _reclaim,
    "victim-leaves": _victims,
}


def _measure(play: Play, options: Options, size: int) -> Figures:
    driver, events = play(options, size, random.Random(options.seed))
    cpu = longest = 0.0
    ended = reasons = 0
    for name in islice(events, options.events):
        driver.cpu = driver.longest_step = driver.heard["reasons"] = 0
        with without_collections():
            driver.finish(name)
            driver.settle(SECONDS_BETWEEN_EVENTS)
        cpu, longest = cpu + driver.cpu, max(longest, driver.longest_step)
        ended, reasons = ended + 1, reasons + driver.heard["reasons"]
    driver.engine.check_invariants()
    return {
        "seconds": cpu,
        "events": ended,
        "event_ms": 1000 * cpu / ended,
        "longest_step_ms": 1000 * longest,
        "reasons_per_event": reasons / ended,
    }


def run_growth(scenario: str, options: Options) -> Result:
    small = _measure(PLAYS[scenario], options, max(options.backlog // 10, 1))
    large = _measure(PLAYS[scenario], options, options.backlog)
    others = {"event_ms_at_a_tenth": small["event_ms"], "cpu_seconds": large["seconds"]}
    return Result(
        scenario, "engine", options, large | others | {"peak_mib": memory_mib(os.getpid())}
    )
