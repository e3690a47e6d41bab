"""The scenarios. Each plays its pods through a driver and says when each was due."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import anyio

from moorage_cli.bench.driver import Driver
from moorage_cli.bench.ledger import BenchError
from moorage_cli.bench.usage import cpu_seconds
from moorage_cli.bench.workload import CORE, URGENT, App, Options, Pod, make_apps, make_pods

PROBES = 200
REFUSALS = 5
REPLICAS = 100
SETTLED_PERCENT = 5


@dataclass
class Outcome:
    """`spans` has a start and an end for each thing that was timed: a pod, or a whole gang."""

    spans: list[tuple[float, float]]
    pods: int
    figures: dict[str, float | None] = field(default_factory=dict)


async def burst(driver: Driver, options: Options) -> Outcome:
    return await _burst(driver, await _announce(driver, make_pods(options)))


async def shapes(driver: Driver, options: Options) -> Outcome:
    return await burst(driver, replace(options, shapes=options.pods))


async def affinity(driver: Driver, options: Options) -> Outcome:
    replicas = min(REPLICAS, max(1, options.nodes // 2))
    pods = make_pods(replace(options, apps=-(-options.pods // replicas)), apart=True)
    return await _burst(driver, await _announce(driver, pods))


async def steady(driver: Driver, options: Options) -> Outcome:
    """Open loop: a pod's wait counts from when it was due, however late it could be sent."""
    chance = random.Random(options.seed)
    count = max(1, round(options.rate * options.seconds))
    pods = await _announce(driver, make_pods(replace(options, pods=count)))
    sends = [driver.stage([pod]) for pod in pods]
    lives = {pod.name: chance.expovariate(1) * options.lifetime for pod in pods}
    await driver.start()
    due, when = [], time.perf_counter()
    async with anyio.create_task_group() as completions:
        if options.lifetime:
            completions.start_soon(_complete, driver, lives)
        async with anyio.create_task_group() as arrivals:
            for send in sends:
                when += chance.expovariate(options.rate)
                await asyncio.sleep(max(0, when - time.perf_counter()))
                # A timer may fire early, and a pod's wait starts no later than its sending.
                due.append(min(when, time.perf_counter()))
                arrivals.start_soon(send)
        await driver.ledger.until_placed(count)
        completions.cancel_scope.cancel()
    placed = driver.ledger.placed_at
    spans = [(start, placed[pod.name]) for start, pod in zip(due, pods, strict=True)]
    return Outcome(spans, count, {"offered_per_s": options.rate})


async def _complete(driver: Driver, lives: dict[str, float]) -> None:
    ledger = driver.ledger
    async with anyio.create_task_group() as calls:
        while True:
            await asyncio.sleep(0.05)
            now = time.perf_counter()
            over = [n for n, life in lives.items() if ledger.placed_at.get(n, now) + life < now]
            for name in over:
                del lives[name]
            if over:
                calls.start_soon(driver.finish, [ledger.pods[name] for name in over])


async def gangs(driver: Driver, options: Options) -> Outcome:
    """One gang at a time, from its sending to its last member's placement."""
    await driver.start()
    size, spans = min(options.gang_size, options.pods), []
    for app in make_apps(options.pods // size, options, gang=size):
        pods = [Pod(f"{app.name}-{n}", app) for n in range(size)]
        start = await _send_gang(driver, pods)
        await driver.ledger.until_placed(len(driver.ledger.pods))
        spans.append((start, max(driver.ledger.placed_at[pod.name] for pod in pods)))
    return Outcome(spans, len(spans) * size)


async def gang_refusal(driver: Driver, options: Options) -> Outcome:
    """The hardest gang to refuse: the free room adds up, and only its last member has no node."""
    ledger, size = driver.ledger, options.gang_size
    if size > options.nodes:
        raise BenchError("gang-refusal needs at least as many nodes as --gang-size")
    large = (options.slots // 2 + 1) * CORE
    filler = App("filler", "root.q0")
    fillers = [Pod(f"filler-{n}", filler, large) for n in range(options.nodes - size + 1)]
    await _burst(driver, await _announce(driver, fillers))
    spans = []
    for app in make_apps(REFUSALS, options, gang=size):
        pods = [Pod(f"{app.name}-{n}", app, large) for n in range(size)]
        start = await _send_gang(driver, pods)
        await ledger.until(lambda name=app.name: name in ledger.refused_at)  # type: ignore[misc]
        spans.append((start, ledger.refused_at[app.name]))
        await driver.finish(pods)
    return Outcome(spans, 0)


async def preemption(driver: Driver, options: Options) -> Outcome:
    """One queue borrows the whole cluster, and then another claims its guarantee."""
    room = options.nodes * options.slots
    if options.queues < 2 or options.pods > room // options.queues:
        raise BenchError("preemption needs two queues, and --pods within one queue's guarantee")
    borrower, owner = make_apps(2, options)
    fillers = [Pod(f"filler-{n}", borrower) for n in range(room)]
    await _burst(driver, await _announce(driver, fillers))
    pods = [Pod(f"pod-{n}", owner, priority=URGENT) for n in range(options.pods)]
    outcome = await _burst(driver, await _announce(driver, pods))
    outcome.figures["evictions"] = driver.ledger.departures
    return outcome


async def backlog(driver: Driver, options: Options) -> Outcome:
    """The cost at rest of pods that fit nowhere, and the wait of a new pod behind them."""
    too_large = (options.slots + 1) * CORE
    stuck = [pod._replace(cpu=too_large) for pod in make_pods(options)]
    await driver.stage(await _announce(driver, stuck))()
    await driver.start()
    count = min(PROBES, options.pods, options.nodes * options.slots - 1)
    first, *probes = [Pod(f"probe-{n}", stuck[0].app) for n in range(count + 1)]
    await _probe(driver, first)  # behind the backlog in the stream, so all of it has arrived
    with anyio.move_on_after(options.patience):  # Telling each pod why it waits is not rest.
        while (await _cpu_percent(driver, options.seconds / 5) or 0) > SETTLED_PERCENT:
            pass
    idle = await _cpu_percent(driver, options.seconds)
    return Outcome([await _probe(driver, pod) for pod in probes], count, {"idle_cpu_percent": idle})


async def _cpu_percent(driver: Driver, seconds: float) -> float | None:
    before = cpu_seconds(driver.pid)
    await asyncio.sleep(seconds)
    after = cpu_seconds(driver.pid)
    return None if before is None or after is None else 100 * (after - before) / seconds


async def _probe(driver: Driver, pod: Pod) -> tuple[float, float]:
    driver.ledger.expect([pod])
    return (await _burst(driver, [pod])).spans[0]


async def _send_gang(driver: Driver, pods: Sequence[Pod]) -> float:
    return await driver.burst(await _announce(driver, pods))


async def _announce(driver: Driver, pods: Sequence[Pod]) -> Sequence[Pod]:
    driver.ledger.expect(pods)
    await driver.add_apps(list(dict.fromkeys(pod.app for pod in pods)))
    return pods


async def _burst(driver: Driver, pods: Sequence[Pod]) -> Outcome:
    placed = driver.ledger.placed_at
    wanted = len(placed) + len(pods)
    start = await driver.burst(pods)
    await driver.ledger.until_placed(wanted)
    if strays := [pod.name for pod in pods if pod.name not in placed]:
        raise BenchError(f"something that cannot fit was placed ahead of {strays[0]}")
    return Outcome([(start, placed[pod.name]) for pod in pods], len(pods))


@dataclass(frozen=True)
class Scenario:
    play: Callable[[Driver, Options], Awaitable[Outcome]]
    targets: frozenset[str]
    defaults: Mapping[str, int] = field(default_factory=dict)


_SCHEDULERS = frozenset({"core", "si", "pair", "kube-scheduler"})
_ALL = _SCHEDULERS | {"limit"}

SCENARIOS = {
    "burst": Scenario(burst, _ALL),
    "steady": Scenario(steady, _ALL),
    "gangs": Scenario(gangs, _SCHEDULERS - {"kube-scheduler"}),
    "gang-refusal": Scenario(gang_refusal, frozenset({"core"}), {"gang_size": 1000}),
    "affinity": Scenario(affinity, _SCHEDULERS - {"si"}),
    "tenants": Scenario(burst, _ALL, {"pods": 50_000, "apps": 1000, "queues": 100, "shapes": 50}),
    "shapes": Scenario(shapes, _ALL),
    "preemption": Scenario(preemption, _SCHEDULERS, {"nodes": 500, "pods": 500}),
    "backlog": Scenario(backlog, _SCHEDULERS, {"pods": 100_000}),
}
