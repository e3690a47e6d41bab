"""Seeded faults under churn, then calm. MOORAGE_FAULTS and MOORAGE_FAULT_SEED make a longer run.

The seed fixes the faults and their order. Their timing is the real processes' own.
"""

import asyncio
import itertools
import os
import random
from collections import Counter

import anyio
import pytest

from tests.e2e.shim.faults import NODE_CPUS, NODES, QUEUE_CPUS, QUEUES, Jobs, Replica, queues
from tests.e2e.shim.helpers import install_pod_groups, rest
from tests.support import eventually, node

PROCESS_FAULTS = ["kill_core", "kill_shim", "terminate_shim", "pause_core", "pause_shim"]
KINDS = [*PROCESS_FAULTS, "cut_stream", "restart_api_server", 409, 410, 429, 500]
FAULTS = int(os.environ.get("MOORAGE_FAULTS", len(KINDS)))
SEED = int(os.environ.get("MOORAGE_FAULT_SEED", 1))
GANG_BIND, EVICTION = "POST .*/gang[^/]*/binding", "DELETE .*/pods/"
WRITES = ("POST .*/binding", "PATCH .*/status", EVICTION, "PUT .*/leases/")


class Run:
    def __init__(self, plane, proxy, jobs, replicas):
        self.plane, self.proxy, self.jobs, self.replicas = plane, proxy, jobs, replicas
        self.rng = random.Random(SEED)
        self.counts = Counter()

    def plan(self):
        """Every kind once in each round, so that a short run misses none."""
        rounds = (self.rng.sample(KINDS, len(KINDS)) for _ in itertools.count())
        return list(itertools.islice(itertools.chain.from_iterable(rounds), FAULTS))

    async def inject(self, kind):
        rng = self.rng
        self.counts[kind] += 1
        print(f"injecting {kind}", flush=True)
        for replica in self.replicas:
            replica.check_alive()
        if kind == "restart_api_server":
            await asyncio.to_thread(self.plane.restart_api_server)
        elif kind == 410:
            self.proxy.fail("watch=1", 410, times=rng.randint(1, 40))
            self.proxy.cut_watches()
        elif isinstance(kind, int):
            for pattern in WRITES:
                applied = rng.random() < 0.5 and kind == 500
                self.proxy.fail(pattern, kind, times=rng.randint(1, 8), applied=applied)
        else:
            leader_last = sorted(self.replicas, key=lambda replica: replica.leads)
            await getattr(leader_last[rng.random() < 0.8], kind)()

    async def inject_during(self, pattern, kind, patience):
        """Strike while one write of a gang's binds, or of a preemption, is on its way."""
        held = self.proxy.hold(pattern, times=1)
        with anyio.move_on_after(patience):
            await held.reached.wait()
        held.times = 0
        self.counts[f"during {pattern}"] += held.hits
        await self.inject(kind)
        held.expire(500)

    async def storm(self):
        first, second, *others = self.plan()
        for _ in range(3):
            await self.jobs.submit(QUEUES[0], 6)
        await self.inject_during(GANG_BIND, first, 60)
        await eventually(lambda: self.jobs.running().total() == QUEUE_CPUS)
        for _ in range(10):
            await self.jobs.submit(QUEUES[1])
        await self.inject_during(EVICTION, second, 60)
        async with anyio.create_task_group() as group:
            group.start_soon(self.churn)
            for kind in others:
                await self.inject_during(self.rng.choice((GANG_BIND, EVICTION)), kind, 0.7)
                await asyncio.sleep(self.rng.uniform(0, 0.5))
            group.cancel_scope.cancel()

    async def churn(self):
        rng = random.Random(SEED)
        while True:
            await self.jobs.churn(rng)
            await asyncio.sleep(0.1)

    async def is_settled(self):
        self.jobs.check_settled()
        leaders = [replica for replica in self.replicas if replica.leads]
        assert len(leaders) == 1
        root = await rest(leaders[0].core, "/partition/default/queues")
        charged = {
            queue["queuename"]: queue.get("allocatedResource", {}).get("vcore", 0) // 1000
            for queue in root["children"]
        }
        assert Counter(charged) == self.jobs.usage()[1], "quota has leaked"
        health = await rest(leaders[0].core, "/scheduler/healthcheck")
        assert health["Healthy"], health
        return True


@pytest.mark.timeout(300 + 30 * FAULTS)
async def test_faults_leave_no_overfull_node_leaked_quota_half_gang_or_idle_pod(
    api, control_plane, moorage, proxy, kubelet, tmp_path
):
    await install_pod_groups(api)
    await api.create_all(node(f"n{i}", cpu=NODE_CPUS) for i in range(NODES))
    kubelet.termination_seconds = 0.1
    (config := tmp_path / "queues.yaml").write_text(queues())
    replicas = [await Replica(moorage, config, proxy.kubeconfig).start() for _ in range(2)]
    run = Run(control_plane, proxy, jobs := Jobs(api), replicas)
    async with anyio.create_task_group() as group:
        group.start_soon(jobs.run)
        await run.storm()
        proxy.lift_all()
        await eventually(run.is_settled, interval=0.2)

        # Room or quota that is still held for something would keep one of these waiting.
        jobs.wanted.clear()
        for size, queue in zip((QUEUE_CPUS, NODES * NODE_CPUS - QUEUE_CPUS), QUEUES, strict=True):
            await jobs.submit(queue, size)
        await eventually(run.is_settled, interval=0.2)
        group.cancel_scope.cancel()
    for replica in replicas:
        replica.check_alive()
        replica.wire.close()
    print(dict(run.counts))
    assert run.counts[f"during {GANG_BIND}"]
    assert run.counts[f"during {EVICTION}"]
