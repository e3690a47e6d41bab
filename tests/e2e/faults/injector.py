"""The faults: of either replica, of the API server, and of the way between them."""

import asyncio
from collections import Counter

from tests.e2e.faults.replicas import LEASE_SECONDS

REPLICA_FAULTS = {
    "kill_core": 3,
    "kill_shim": 4,
    "terminate_shim": 5,
    "pause_core": 4,
    "pause_shim": 2,
    "cut_stream": 12,
}
WEIGHTS = REPLICA_FAULTS | {
    "restart_api_server": 0.5,
    "expire_watches": 5,
    "delay_watch": 14,
    "delay_writes": 14,
    "refuse_writes": 19,
    "lose_replies": 15,
    "refuse_lease": 2.5,
}
WRITES = (
    "POST .*/binding",
    "PATCH .*/pods/.*/status",
    "DELETE .*/pods/",
    "(POST|PUT|PATCH|DELETE) .*/workloads",
    "(PUT|PATCH) .*/jobs/",
    "PATCH .*/configmaps/",
)
WRITE_DELAY = LEASE_SECONDS / 6
"""A Lease fences off no write that is on its way for more than a third of it."""


class Injector:
    def __init__(self, plane, proxy, replicas, rng):
        self._plane, self._proxy, self._rng = plane, proxy, rng
        self.replicas = replicas
        self.counts = Counter()

    def start_controllers(self):
        """`podgc` removes a pending pod whose deletion the API server died in the middle of."""
        self._plane.start_controllers("job", "garbagecollector", "ttl-after-finished", "podgc")

    async def inject(self, kind):
        self._check_alive()
        self.counts[kind] += 1
        if kind in REPLICA_FAULTS:
            leader_last = sorted(self.replicas, key=lambda replica: replica.leads)
            await getattr(leader_last[self._rng.random() < 0.8], kind)()
        else:
            await getattr(self, f"_{kind}")()

    def stop(self):
        self._check_alive()
        self._proxy.lift_all()

    def _check_alive(self):
        for replica in self.replicas:
            replica.check_alive()

    async def _restart_api_server(self):
        await asyncio.to_thread(self._plane.restart_api_server)
        self.start_controllers()  # Or their watches would back off for up to a minute.

    async def _expire_watches(self):
        self._proxy.fail("watch=1", 410, times=self._rng.randint(1, 40))
        self._proxy.cut_watches()

    async def _delay_watch(self):
        kind = self._rng.choice(("workloads", "workloads", "jobs", "pods"))
        self._proxy.delay_watches(rf"/{kind}\?", self._rng.uniform(0.3, 1.5))

    async def _delay_writes(self):
        for pattern in WRITES:
            asyncio.get_running_loop().call_later(WRITE_DELAY, self._proxy.hold(pattern).lift)

    async def _refuse_writes(self):
        self._fail(WRITES, self._rng.choice((409, 429, 500)), applied=False)

    async def _lose_replies(self):
        self._fail(WRITES, 500, applied=True)

    async def _refuse_lease(self):
        status = self._rng.choice((409, 429, 500))
        self._fail(["PUT .*/leases/"], status, applied=self._rng.random() < 0.5 and status == 500)

    def _fail(self, patterns, status, applied):
        for pattern in patterns:
            self._proxy.fail(pattern, status, times=self._rng.randint(1, 6), applied=applied)
