"""Waiting for conditions, never for a fixed time."""

import asyncio
import inspect
import time

from moorage_cli.cluster.objects import condition


async def _call(probe):
    result = probe()
    return await result if inspect.isawaitable(result) else result


async def eventually(probe, timeout=60, interval=0.05):
    """Call `probe`, plain or async, until it returns something true, and return that.

    A failed `assert` in it counts as not yet, and is raised when the time is up. A probe
    that only asserts must end with `return True`.
    """
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = await _call(probe)
            assert result, f"{probe} still returns {result!r} after {timeout} s"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(interval)


async def never(probe, seconds=1):
    """Fail if `probe` returns something true within this time."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        result = await _call(probe)
        assert not result, f"{probe} returned {result!r}"
        await asyncio.sleep(0.05)


async def bound(api, name, namespace="default"):
    """Wait until the pod is bound, and return its node's name."""

    async def node_name():
        pod = await api.get("Pod", name, namespace)
        assert pod and "nodeName" in pod["spec"], f"{name}: {condition(pod, 'PodScheduled')}"
        return pod["spec"]["nodeName"]

    return await eventually(node_name)


async def unschedulable(api, name, namespace="default"):
    """Wait until the pod has PodScheduled=False, for any reason, and return that condition."""

    async def refusal():
        scheduled = condition(await api.get("Pod", name, namespace), "PodScheduled")
        assert scheduled.get("status") == "False", f"{name}: {scheduled}"
        return scheduled

    return await eventually(refusal)
