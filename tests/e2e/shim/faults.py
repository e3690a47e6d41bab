"""The parts of the fault run: jobs that come and go, and two replicas that things happen to."""

import asyncio
import contextlib
import itertools
import signal
from collections import Counter
from dataclasses import dataclass

import aiohttp

from tests.e2e.shim.helpers import group_pod, pod_group, queue_file, task_group_pod
from tests.support import ApiError, pod

NODES, NODE_CPUS, QUEUE_CPUS = 6, 4, 18
QUEUES = ("root.a", "root.b")
LEASE_SECONDS = 3
API_DOWN = (aiohttp.ClientError, ApiError)


def queues():
    # Best effort, so that "it fits" alone decides whether a pod must be bound.
    properties = {"preemption.delay": "100ms", "moorage.io/policy": "best-effort"}
    resources = {"guaranteed": {"cpu": NODES * NODE_CPUS // 2}, "max": {"cpu": QUEUE_CPUS}}
    return queue_file(
        *({"name": n, "resources": resources, "properties": properties} for n in "ab")
    )


@dataclass
class Job:
    queue: str
    size: int
    task_group: bool


class Jobs:
    """Owns pods of one CPU as a Job controller would, and checks every state that it reads."""

    def __init__(self, api):
        self.api = api
        self.wanted = {}
        self.pods = []
        self._serial = itertools.count()

    async def submit(self, queue, size=1, task_group=False):
        name = f"{'gang' if size > 1 else 'single'}{next(self._serial)}"
        if size > 1 and not task_group:
            await self.api.create(pod_group(name, size))
        self.wanted[name] = Job(queue, size, task_group)

    async def churn(self, rng):
        with contextlib.suppress(*API_DOWN):
            if sum(job.size for job in self.wanted.values()) < rng.randint(20, 40):
                await self.submit(rng.choice(QUEUES), rng.choice((1, 1, 3, 5)), rng.random() < 0.5)
            else:
                del self.wanted[rng.choice(list(self.wanted))]

    async def reconcile(self):
        self.pods = await self.api.list_all("Pod")
        by_node, by_queue = self.usage()
        assert max(by_node.values(), default=0) <= NODE_CPUS, f"a node is overfull: {by_node}"
        assert max(by_queue.values(), default=0) <= QUEUE_CPUS, f"quota is exceeded: {by_queue}"
        for each in self.pods:
            if owner(each) not in self.wanted and is_live(each):
                await self.api.delete("Pod", each["metadata"]["name"], grace=None)
        live = Counter(owner(each) for each in self.pods if is_live(each))
        for name, job in list(self.wanted.items()):
            for _ in range(job.size - live[name]):
                await self.api.create(self._member(name, job))

    async def run(self):
        while True:
            with contextlib.suppress(*API_DOWN):
                await self.reconcile()
            await asyncio.sleep(0.1)

    def usage(self):
        bound = [p for p in self.pods if "nodeName" in p["spec"] and not is_finished(p)]
        by_queue = Counter(p["metadata"]["labels"]["queue"] for p in bound)
        return Counter(p["spec"]["nodeName"] for p in bound), by_queue

    def running(self):
        return Counter(owner(p) for p in self.pods if "nodeName" in p["spec"] and is_live(p))

    def check_settled(self):
        running, (by_node, by_queue) = self.running(), self.usage()
        assert len(self.pods) == sum(job.size for job in self.wanted.values())
        assert all(map(is_live, self.pods))
        free = NODES * NODE_CPUS - by_node.total()
        for name, job in self.wanted.items():
            assert running[name] in (0, job.size), f"half of {name} runs: {running[name]}"
            fits = job.size <= min(free, QUEUE_CPUS - by_queue[job.queue])
            assert running[name] or not fits, f"{name} fits and waits: {job}, {by_queue}"
        return True

    def _member(self, name, job):
        member = f"{name}-{next(self._serial)}"
        if job.size == 1:
            made = pod(member, labels={"applicationId": name})
        elif job.task_group:
            made = task_group_pod(member, name, members=job.size)
        else:
            made = group_pod(member, name)
        made["metadata"]["labels"]["queue"] = job.queue
        return made


def owner(each):
    return each["metadata"]["name"].partition("-")[0]


def is_finished(each):
    return each["status"]["phase"] in ("Succeeded", "Failed")


def is_live(each):
    return "deletionTimestamp" not in each["metadata"]


class Wire:
    """A TCP relay to a core, whose connections can be cut."""

    def __init__(self, target):
        self._target = target.split(":")
        self._writers = set()

    async def open(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()

    def close(self):
        self._server.close()
        self.cut()

    async def _relay(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection(*self._target)
            await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader, writer):
        self._writers.add(writer)
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
        self._writers.discard(writer)


class Replica:
    def __init__(self, moorage, config, kubeconfig):
        self._moorage, self._config, self._kubeconfig = moorage, config, kubeconfig

    async def start(self):
        self.core = await self._moorage.core("--config", self._config)
        self.wire = Wire(self.core.grpc_address)
        await self.wire.open()
        await self._start_shim()
        return self

    @property
    def leads(self):
        return len(self.shim.events("leading")) > len(self.shim.events("no longer leading"))

    def check_alive(self):
        for program in (self.core, self.shim):
            assert program.running, program.output()[-4000:]

    async def kill_core(self):
        address = self.core.grpc_address
        self.core.kill()
        self.core = await self._moorage.core("--config", self._config, "--listen", address)

    async def kill_shim(self):
        self.shim.kill()
        await self._start_shim()

    async def terminate_shim(self):
        assert await asyncio.to_thread(self.shim.stop) == 0, self.shim.output()[-4000:]
        await self._start_shim()

    async def pause_core(self):
        await _pause(self.core, 1)

    async def pause_shim(self):
        await _pause(self.shim, LEASE_SECONDS + 1)

    async def cut_stream(self):
        self.wire.cut()

    async def _start_shim(self):
        elect = "--leader-elect", "--lease-seconds", LEASE_SECONDS
        where = "--kubeconfig", self._kubeconfig
        self.shim = await self._moorage.shim(self.wire.address, *elect, *where)


async def _pause(program, seconds):
    program.send_signal(signal.SIGSTOP)
    await asyncio.sleep(seconds)
    program.send_signal(signal.SIGCONT)
