"""What users do to queued Jobs. Kubernetes' own controller makes their pods."""

import itertools

from tests.e2e.faults.layout import CLUSTER_QUEUES, COHORT_CPUS, PRIORITIES
from tests.e2e.faults.state import SUSPENDED, is_active, is_live, owner
from tests.support import job


class QueuedJobs:
    """`history` is only for choosing what to do next."""

    def __init__(self, api, kubelet, history):
        self._api, self._kubelet, self._history = api, kubelet, history
        self._serial = itertools.count()

    async def submit(self, queue, size, priority="low"):
        labels = {"kueue.x-k8s.io/priority-class": priority}
        name = f"queued{next(self._serial)}"
        made = job(name, pods=size, queue=queue, labels=labels)
        made["spec"]["ttlSecondsAfterFinished"] = 1
        await self._api.create(made)

    async def change(self, rng):
        workloads = list(self._history.latest.workloads())
        demand = sum(each["spec"]["podSets"][0]["count"] for each in workloads)
        if demand < rng.randint(COHORT_CPUS, 2 * COHORT_CPUS):
            # One queue is the busiest, so that it borrows and the others reclaim.
            queue = rng.choice([CLUSTER_QUEUES[0], *CLUSTER_QUEUES])
            await self.submit(queue, rng.choice((1, 1, 2, 3, 4)), rng.choice(list(PRIORITIES)))
        else:
            actions = [self._delete, self._finish, self._switch, self._switch_twice, self._suspend]
            await rng.choices(actions, (6, 4, 1, 2, 1))[0](rng.choice(workloads))

    async def delete_all(self):
        for each in await self._api.list_all("Job"):
            await self._api.delete("Job", each["metadata"]["name"])

    async def _delete(self, workload):
        await self._api.delete("Job", owner(workload))

    async def _finish(self, workload):
        for each in self._history.latest.bound_pods():
            if owner(each) == owner(workload) and is_live(each):
                await self._kubelet.finish(each)

    async def _switch(self, workload):
        await self._set_active(workload, not is_active(workload))

    async def _switch_twice(self, workload):
        await self._set_active(workload, False)
        await self._set_active(workload, True)

    async def _set_active(self, workload, active):
        patch = {"spec": {"active": active}}
        await self._api.patch("Workload", workload["metadata"]["name"], patch)

    async def _suspend(self, workload):
        """Or resume."""
        meta = (await self._api.get("Job", owner(workload)) or {}).get("metadata", {})
        mark = None if SUSPENDED in meta.get("annotations", {}) else "true"
        patch = {"metadata": {"annotations": {SUSPENDED: mark}}}
        await self._api.patch("Job", owner(workload), patch)
