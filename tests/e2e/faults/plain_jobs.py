"""Lone pods and gangs that come and go, owned as a Job controller would own them."""

import asyncio
import contextlib
import itertools
from collections import Counter
from dataclasses import dataclass

from tests.e2e.faults.history import API_DOWN
from tests.e2e.faults.layout import PLAIN_POOL, QUEUES
from tests.e2e.faults.state import is_live, owner
from tests.e2e.shim.helpers import group_pod, pod_group, task_group_pod
from tests.support import pod


@dataclass
class Job:
    queue: str
    size: int
    task_group: bool


class PlainJobs:
    """Kubernetes' own controller would wait 10 s or more before it replaced an evicted pod."""

    def __init__(self, api):
        self._api = api
        self._serial = itertools.count()
        self.wanted = {}

    async def submit(self, queue, size=1, task_group=False):
        name = f"{'gang' if size > 1 else 'single'}{next(self._serial)}"
        if size > 1 and not task_group:
            await self._api.create(pod_group(name, size))
        self.wanted[name] = Job(queue, size, task_group)

    async def change(self, rng):
        if sum(job.size for job in self.wanted.values()) < rng.randint(20, 40):
            await self.submit(rng.choice(QUEUES), rng.choice((1, 1, 3, 5)), rng.random() < 0.5)
        else:
            del self.wanted[rng.choice(list(self.wanted))]

    async def run(self):
        while True:
            with contextlib.suppress(*API_DOWN):
                await self._reconcile()
            await asyncio.sleep(0.25)

    async def _reconcile(self):
        pods = list(filter(is_live, await self._api.list_all("Pod", labelSelector="queue")))
        for each in pods:
            if owner(each) not in self.wanted:
                await self._api.delete("Pod", each["metadata"]["name"], grace=None)
        live = Counter(map(owner, pods))
        for name, job in list(self.wanted.items()):
            for _ in range(job.size - live[name]):
                await self._api.create(self._member(name, job))

    def _member(self, name, job):
        member = f"{name}-{next(self._serial)}"
        if job.size == 1:
            made = pod(member, labels={"applicationId": name}, nodeSelector=PLAIN_POOL)
        elif job.task_group:
            made = task_group_pod(member, name, members=job.size, nodeSelector=PLAIN_POOL)
        else:
            made = group_pod(member, name, nodeSelector=PLAIN_POOL)
        made["metadata"]["labels"]["queue"] = job.queue
        return made
