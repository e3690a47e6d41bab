import time

from tests.core.server.clients import until
from tests.core.server.si.manager import registered, size

PLACEHOLDER = {"taskGroupName": "w", "placeholder": True}


async def test_a_replacement_is_released_confirmed_and_then_allocated():
    async with registered() as rm:
        await rm.node("n1", 1)
        await rm.app("g", placeholderAsk=size(1))
        await rm.ask("g", "ph", **PLACEHOLDER)
        await rm.ask("g", "ph")  # Sent again without its flags, it is a placeholder still.
        await rm.ask("g", "real", taskGroupName="w")
        assert (rm.running, rm.released) == ({}, {"ph": "PLACEHOLDER_REPLACED"})
        await rm.release("g", "ph", why="PLACEHOLDER_REPLACED")
        assert (rm.running, rm.released) == ({"real": "n1"}, {"ph": "PLACEHOLDER_REPLACED"})
        assert [item.placeholder for item in rm.new] == [True, False]


async def test_a_recovered_hard_gang_has_only_the_rest_of_its_time():
    tags = {"yunikorn.apache.org/CreationTime": str(int(time.time()) - 3600)}
    async with registered() as rm:
        await rm.node("n1", 1)
        await rm.app("g", placeholderAsk=size(2), gangSchedulingStyle="Hard", tags=tags)
        await rm.ask("g", "ph1", "ph2", **PLACEHOLDER)
        await until(lambda: rm.released == {"ph1": "TIMEOUT", "ph2": "TIMEOUT"})
        await rm.release("g", "ph1", "ph2", why="TIMEOUT")
        assert rm.states["g"] == ["Accepted", "Failing", "Failed"]
