"""Seeded faults under churn, with spells of calm. `make faults` is the long run.

The seed fixes the faults and their order. Their timing is the real processes' own.
"""

import asyncio
import contextlib
import itertools
import json
import os
import random
import time
from collections import Counter

import anyio
import pytest

from moorage_api.query_client import QueryClient
from tests.e2e.faults import checker, layout
from tests.e2e.faults.history import ADMISSION, API_DOWN, EVICTION, History, read_state
from tests.e2e.faults.injector import WEIGHTS, Injector
from tests.e2e.faults.plain_jobs import PlainJobs
from tests.e2e.faults.queued_jobs import QueuedJobs
from tests.e2e.faults.replicas import Replica
from tests.e2e.faults.state import State
from tests.e2e.shim.helpers import fetch, rest
from tests.support import eventually
from tests.support.prometheus import prometheus

FAULTS = int(os.environ.get("MOORAGE_FAULTS", len(WEIGHTS)))
SEED = int(os.environ.get("MOORAGE_FAULT_SEED", 1))
FAULTS_BETWEEN_CALMS = 10
"""Each new stream to a core cures its leaks and deadlocks, so few faults may go unchecked."""
PATIENCE, SHORT_PATIENCE = 120, 1

GANG_BIND, POD_EVICTION = "a gang's bind", "a pod's eviction"
WRITES = {GANG_BIND: "POST .*/gang[^/]*/binding", POD_EVICTION: "DELETE .*/pods/"}
MOMENTS = [ADMISSION, EVICTION, *WRITES]


class Run:
    def __init__(self, api, kubelet, proxy, injector):
        self.api, self.proxy, self.injector = api, proxy, injector
        self.history = History(api, kubelet)
        self.plain, self.queued = PlainJobs(api), QueuedJobs(api, kubelet, self.history)
        self.rng, self.users = random.Random(SEED), random.Random(SEED)
        self.moments, self.usage = Counter(), None

    def plan(self):
        """Every kind comes once first, so that a short run misses none."""
        first = self.rng.sample(list(WEIGHTS), len(WEIGHTS))
        return [*first, *self.rng.choices(list(WEIGHTS), WEIGHTS.values(), k=FAULTS)][:FAULTS]

    async def strike(self, kind, moments, patience):
        """At the first of these moments to come."""
        held = {each: self.proxy.hold(WRITES[each], times=1) for each in moments if each in WRITES}
        reached = []

        async def wait(moment):
            await (held[moment].reached.wait() if moment in held else self.history.next(moment))
            reached.append(moment)
            waits.cancel_scope.cancel()

        with anyio.move_on_after(patience):
            async with anyio.create_task_group() as waits:
                for moment in moments:
                    waits.start_soon(wait, moment)
        for rule in held.values():
            rule.times = 0
        self.moments[moment := reached[0] if reached else "none"] += 1
        print(f"{time.strftime('%X')} fault {self.moments.total()}: {kind}, at {moment}")
        await self.injector.inject(kind)
        for rule in held.values():
            rule.expire(500)

    async def opening(self, kinds):
        """Brings about each moment: a queue borrows, and another takes its quota back."""
        (a, b), (x, y, _) = layout.QUEUES, layout.CLUSTER_QUEUES
        acts = {
            GANG_BIND: [(self.plain, a, 6)] * 3,
            POD_EVICTION: [(self.plain, b, 1)] * 10,
            ADMISSION: [(self.queued, x, 7)] * 2,
            EVICTION: [(self.queued, y, layout.NOMINAL_CPUS)],
        }
        for kind, (moment, submissions) in zip(kinds, acts.items(), strict=True):
            async with anyio.create_task_group() as group:
                for jobs, queue, size in submissions:
                    group.start_soon(jobs.submit, queue, size)
                await self.strike(kind, [moment], PATIENCE)
            await self.calm()

    async def storm(self, kinds):
        async with anyio.create_task_group() as group:
            group.start_soon(self.churn, self.plain, 0.3)
            group.start_soon(self.churn, self.queued, 0.15)
            for kind in kinds:
                await self.strike(kind, self.rng.sample(MOMENTS, 3), SHORT_PATIENCE)
            group.cancel_scope.cancel()

    async def churn(self, jobs, pause):
        while True:
            with contextlib.suppress(*API_DOWN), anyio.CancelScope(shield=True):
                await jobs.change(self.users)
            await asyncio.sleep(pause)

    async def calm(self):
        self.injector.stop()
        started, obstacles = time.monotonic(), ["nothing"]

        async def is_settled():
            try:
                await self.check_settled()
            except AssertionError as error:
                obstacles.append(str(error).partition("\n")[0])
                raise
            return True

        await eventually(is_settled, PATIENCE, interval=0.3)
        print(f"settled in {time.monotonic() - started:.0f} s; last: {obstacles[-1]}", flush=True)

    async def check_settled(self):
        state = State(*(await read_state(self.api))[0])
        lists = [await self.api.list_all(kind) for kind in ("Job", "ClusterQueue")]
        checker.check_settled(state, self.plain.wanted, *lists)
        await self.check_the_core(state)

    async def check_the_core(self, state):
        """Beyond the checker: a small leak shows in the core before it keeps any job waiting."""
        leaders = [replica for replica in self.injector.replicas if replica.leads]
        assert len(leaders) == 1
        async with QueryClient.connect(leaders[0].core.grpc_address) as client:
            used = {each.path: each.used.get("cpu", 0) // 1000 for each in await client.queues()}
        charged = Counter({path.rpartition("cq=")[2]: cpus for path, cpus in used.items()})
        stored = state.queue_usage() + state.cluster_queue_usage()
        for name in (*layout.QUEUES, *layout.CLUSTER_QUEUES):
            assert charged[name] == stored[name], f"quota has leaked: {charged}, not {stored}"
        health = await rest(leaders[0].core, "/scheduler/healthcheck")
        assert health["Healthy"], health

    async def fill(self):
        """Room or quota that is still held for something would keep one of these waiting."""
        self.plain.wanted.clear()
        await self.queued.delete_all()
        await self.calm()
        for name in layout.CLUSTER_QUEUES:
            await self.queued.submit(name, layout.NOMINAL_CPUS)
        await self.calm()
        await self.queued.delete_all()
        await self.plain.submit(layout.QUEUES[0], layout.QUEUE_CPUS)
        await self.plain.submit(layout.QUEUES[1], layout.PLAIN_CPUS - layout.QUEUE_CPUS)
        await self.calm()

    async def play(self, config, kubeconfig, metrics):
        plan, policies = self.plan(), itertools.cycle((layout.BACKFILL, layout.BEST_EFFORT))
        async with anyio.create_task_group() as group:
            group.start_soon(self.history.run)
            group.start_soon(self.plain.run)
            await self.opening(plan[: len(MOMENTS)])
            for start in range(len(MOMENTS), FAULTS, FAULTS_BETWEEN_CALMS):
                await layout.set_policy(self.api, config, next(policies))
                await self.storm(plan[start : start + FAULTS_BETWEEN_CALMS])
                await self.calm()
            await self.fill()
            self.history.check_the_rest()
            self.plain.wanted.clear()
            self.usage = await self.history.own_times.check(kubeconfig, metrics)
            group.cancel_scope.cancel()


@pytest.mark.timeout(600 + 10 * FAULTS)
async def test_faults_break_no_limit_and_leave_no_job_half_run_or_waiting_in_vain(
    api, control_plane, moorage, proxy, kubelet, tmp_path
):
    await layout.build(api)
    kubelet.termination_seconds = 0.1
    await layout.set_policy(api, config := tmp_path / "queues.yaml", layout.BEST_EFFORT)
    replicas = [await Replica(moorage, config, proxy.kubeconfig).start() for _ in range(2)]
    injector = Injector(control_plane, proxy, replicas, random.Random(SEED))
    injector.start_controllers()
    run = Run(api, kubelet, proxy, injector)
    try:
        cores = [replica.core.http_address for replica in replicas]
        async with prometheus(tmp_path, *cores, interval="250ms") as metrics:
            await eventually(lambda: metrics.query("sum(up) == 2"))
            await run.play(config, control_plane.kubeconfig, metrics)
    finally:
        for index, replica in enumerate(replicas):
            with contextlib.suppress(*API_DOWN):
                _, events = await fetch(replica.core.http_address, "/ws/v1/events/batch")
                (tmp_path / f"events-{index}.json").write_text(events)
            replica.wire.close()
        (tmp_path / "history.log").write_text(run.history.story())
        print(f"The last revisions and the replicas' logs are in {tmp_path}")
        seen = {"faults": injector.counts, "moments": run.moments, "seen": run.history.counts}
        print(json.dumps({"seed": SEED, **seen, "usage": run.usage}, indent=2, sort_keys=True))
    assert set(MOMENTS) <= set(run.moments)
    assert run.history.counts["evictions: InCohortReclamation"]
