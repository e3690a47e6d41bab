"""Runs the tests of this folder at the same time, against one scheduler and one Job controller.

They spend their time waiting, so together they take little longer than the slowest one.
"""

import asyncio
import inspect

import pytest


def scenario(test):
    """Turn `async def test(world, **parameters)` into a test that reports its part of the batch."""

    def report(request, outcomes, **_):
        if error := outcomes[request.node.nodeid]:
            raise error

    names = ["request", "outcomes", *list(inspect.signature(test).parameters)[1:]]
    keyword = inspect.Parameter.KEYWORD_ONLY
    report.__signature__ = inspect.Signature([inspect.Parameter(name, keyword) for name in names])
    report.__name__, report.__doc__, report.scenario = test.__name__, test.__doc__, test
    return report


for_each_kind = pytest.mark.parametrize("kind", ["Job", "JobSet", "SparkCluster"])
for_each_built_in_kind = pytest.mark.parametrize("kind", ["Job", "JobSet"])


class Batch:
    """Lets a scenario wait for the others before it does something that would disturb them."""

    def __init__(self, size, restart, kubeconfig):
        self._busy, self._restart, self.kubeconfig = size, restart, kubeconfig
        self._restarting, self._resting = [], []
        self._changed = asyncio.Event()

    def done(self):
        self._busy -= 1
        self._changed.set()

    async def restart(self, meanwhile=None):
        """Kill the scheduler, await `meanwhile()`, and start it again."""
        await self._wait(self._restarting, meanwhile)

    async def until_alone(self):
        await self._wait(self._resting, None)

    async def _wait(self, line, action):
        line.append((go := asyncio.Event(), action))
        self.done()
        await go.wait()

    async def conduct(self):
        while self._busy or self._restarting or self._resting:
            if self._busy:
                await self._changed.wait()
                self._changed.clear()
                continue
            line = self._restarting or self._resting
            if line is self._restarting:
                await self._restart([action for _, action in line if action])
            while line:
                self._busy += 1
                line.pop()[0].set()
