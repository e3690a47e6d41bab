"""The real controller and the real core, with everything between them delayed, folded or lost.

The seed fixes the moves and the faults, but not how they interleave. `MOORAGE_DRIFT_SEEDS=50` runs
more of them.
"""

import asyncio
import contextlib
import os
import random
from collections import Counter
from types import SimpleNamespace

import anyio
import pytest

from moorage_api.client import connect
from moorage_api.query_client import QueryClient
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_cli.cluster import objects
from moorage_core.server import core
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import ConflictError, UnreachableError
from moorage_shim.workloads.controller import WorkloadController
from moorage_shim.workloads.settings import Settings
from tests.shim.workloads.builders import host
from tests.support import ApiError, condition, eventually
from tests.support.crds import install_crds

QUEUES, QUOTA, ROUNDS, MOVES = "ab", 4, 12, 10
PRIORITIES = ["low", "middle", "high"]
PREEMPTS = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}


class Faults:
    def __init__(self, seed):
        self.random, self.calm = random.Random(seed), False

    def strikes(self, chance):
        return not self.calm and self.random.random() < chance

    async def delay(self):
        await asyncio.sleep(self.random.uniform(0, 0.12) if self.strikes(0.3) else 0)


class FaultyClient(KubeClient):
    """Its watches lag. A write may be late, meet a conflict, be lost, or lose its reply."""

    @contextlib.asynccontextmanager
    async def stream(self, *args, **options):
        async with super().stream(*args, **options) as body:

            async def readany():
                chunk = await body.readany()
                await self.faults.delay()
                return chunk

            yield SimpleNamespace(readany=readany)

    async def request(self, method, *args, **options):
        if method == "GET":
            return await super().request(method, *args, **options)
        await self.faults.delay()
        if self.faults.strikes(0.1):
            raise self.faults.random.choice([ConflictError(409, "", ""), UnreachableError("lost")])
        # A write that is on its way when the shim dies lands before the next one has listed.
        with anyio.CancelScope(shield=True):
            reply = await super().request(method, *args, **options)
        await self.faults.delay()
        if self.faults.strikes(0.1):
            raise UnreachableError("no reply")
        return reply


class Shim:
    """A controller, and a stream that folds its commands as the shim's does."""

    def __init__(self, client, address):
        self._client, self._address, self._faults = client, address, client.faults
        self.process = self.connection = anyio.CancelScope()
        self._unsent = {}

    async def run(self):
        while True:
            async with anyio.create_task_group() as tasks:
                self.process = tasks.cancel_scope
                lent = host(self._client, self._send, lambda: self.connection.cancel())
                controller = WorkloadController(lent, Settings())
                tasks.start_soon(controller.run)
                await controller.synced()
                while True:
                    with anyio.CancelScope() as self.connection:
                        await self._stream(controller)

    def _send(self, key, command):
        self._unsent[key] = command

    async def _stream(self, controller):
        async def receive():
            async for decision in session.decisions():
                assert not decision.HasField("rejection"), decision
                if decision.HasField("workload"):
                    unheard.append(decision.workload)

        def deliver():
            while unheard:
                controller.on_decision(unheard.pop(0))

        async with connect(self._address) as session, anyio.create_task_group() as tasks:
            tasks.start_soon(receive)
            self._unsent, unheard = {}, []
            await session.send([pb.Command(workload=one) for one in controller.snapshot()])
            await session.add_node("n", {"cpu": 1000, "memory": "1Ti", "pods": 1000})
            await session.complete_snapshot()
            while True:
                await asyncio.sleep(0.005)
                await self._faults.delay()
                commands, self._unsent = self._unsent.values(), {}
                await session.send(pb.Command(workload=one) for one in commands)
                if not self._faults.strikes(0.7):
                    deliver()


class Tenants:
    """Their Jobs have no controller, so one has stopped as soon as it is suspended."""

    def __init__(self, api, seed):
        self._api, self._random, self._count = api, random.Random(seed), 0

    async def move(self):
        pick, workloads = self._random.choice, await self._api.list_all("Workload")
        if len(workloads) < 4 or (len(workloads) < 10 and pick([True, False, False])):
            self._count += 1
            job = objects.job(f"j{self._count}", pods=pick([1, 2, 4, 8]), queue=pick(QUEUES))
            job["metadata"]["labels"]["kueue.x-k8s.io/priority-class"] = pick(PRIORITIES)
            await self._api.create(job)
            return
        meta = pick(workloads)["metadata"]
        workload, job = ("Workload", meta["name"]), ("Job", meta["ownerReferences"][0]["name"])
        off, on = ({"spec": {"active": active}} for active in (False, True))
        mark = {"moorage.io/suspended": pick(["true", "false", "false"])}
        label = {"kueue.x-k8s.io/queue-name": pick(QUEUES)}
        edits = [
            [(workload, off), (workload, on)],
            [(workload, off), (workload, on)],
            [(workload, pick([off, on]))],
            [(workload, {"spec": {"priority": pick(range(3))}})],
            [(workload, {"metadata": {"labels": {"touched": str(self._random.random())}}})],
            [(job, {"metadata": {"annotations": mark}})],
            [(job, {"metadata": {"labels": label}})],
            [(job, {"spec": {"parallelism": pick([1, 2, 4])}})],
            [(job, None)],
            [(pick([job, workload]), None)],
        ]
        with contextlib.suppress(ApiError):  # It has gone.
            for target, patch in pick(edits):
                await (self._api.patch(*target, patch) if patch else self._api.delete(*target))
                await asyncio.sleep(pick([0, 0.02]))


def holds(workload, kind, status="True"):
    return condition(workload, kind).get("status") == status


def cpus(workload):
    return workload["spec"]["podSets"][0]["count"]


def stored_usage(workloads):
    usage = Counter()
    for one in workloads:
        if holds(one, "QuotaReserved") and not holds(one, "QuotaCharged", "False"):
            admission = one["status"]["admission"]
            usage[admission["clusterQueue"]] += admission["podSetAssignments"][0]["count"]
    return usage


async def record(api, kind, history):
    async for change, item in api.watch(kind):
        meta = item["metadata"]
        job = meta.get("ownerReferences", [meta])[0]["name"]
        history.append((int(meta["resourceVersion"]), kind, job, change != "DELETED" and item))


def check_every_version(history):
    """One etcd numbers the versions of both kinds. A watch may not have shown its last ones."""
    stored = {"Workload": {}, "Job": {}}
    last = min(max(entry[0] for entry in history if entry[1] == kind) for kind in stored)
    for _, kind, name, item in sorted(entry for entry in history if entry[0] <= last):
        stored[kind][name] = item or {}
        workloads, job = stored["Workload"], stored["Job"].get(name)
        assert stored_usage(workloads.values()).total() <= QUOTA * len(QUEUES), workloads
        if job and not job["spec"]["suspend"]:
            assert holds(workloads[name], "QuotaReserved"), f"{name} runs with no quota"


async def has_settled(api, query):
    workloads, jobs = await api.list_all("Workload"), await api.list_all("Job")
    usage = stored_usage(workloads)
    ledger = {
        queue.path.rpartition("cq=")[2]: queue.used.get("cpu", 0) // 1000
        for queue in await query.queues()
        if "cq=" in queue.path
    }
    assert ledger == {name: usage[name] for name in QUEUES}
    assert len(workloads) == len(jobs)
    running = sum(not job["spec"]["suspend"] for job in jobs)
    assert running == sum(holds(one, "QuotaReserved") for one in workloads)
    for one in workloads:
        if holds(one, "QuotaReserved"):
            assert one["spec"]["active"] and not holds(one, "Evicted"), one
        elif one["spec"]["active"] and not holds(one, "Suspended"):
            assert cpus(one) > QUOTA * len(QUEUES) - usage.total(), one
    return True


@pytest.mark.parametrize("seed", range(int(os.environ.get("MOORAGE_DRIFT_SEEDS", 1))))
async def test_the_cores_ledger_ends_equal_to_what_is_stored(api, control_plane, seed):
    await install_crds(api)
    await api.create(objects.resource_flavor())
    for value, name in enumerate(PRIORITIES):
        await api.create(objects.workload_priority_class(name, value))
    for name in QUEUES:
        quota = {"cpu": QUOTA, "memory": "1Ti"}
        await api.create(objects.cluster_queue(name, quota, cohortName="c", preemption=PREEMPTS))
        await api.create(objects.local_queue(name, name))
    tenants, restarts, history = Tenants(api, seed), random.Random(seed), []
    async with (
        core.serve(core.Settings()) as served,
        QueryClient.connect(served.grpc_address) as query,
        FaultyClient.from_kubeconfig(control_plane.kubeconfig) as client,
        anyio.create_task_group() as tasks,
    ):
        client.faults = Faults(seed)
        shim = Shim(client, served.grpc_address)
        tasks.start_soon(shim.run)
        for kind in ("Workload", "Job"):
            tasks.start_soon(record, api, kind, history)
        for _ in range(ROUNDS):
            client.faults.calm = False
            for move in range(MOVES):
                await tenants.move()
                # Only early on, since a restart also hides any drift that came before it.
                if move < 3 and restarts.random() < 0.15:
                    restarts.choice([shim.process, shim.connection]).cancel()
            await asyncio.sleep(0.1)
            client.faults.calm = True
            await eventually(lambda: has_settled(api, query), 30)
        tasks.cancel_scope.cancel()
    check_every_version(history)
