import asyncio

from moorage_api.si import si_pb2 as si
from moorage_core.server.outbox import MESSAGE_ITEMS, Outbox


def accept(outbox, count):
    for _ in range(count):
        outbox.message("accepted").accepted.add()


async def test_a_message_that_can_grow_takes_in_what_comes_while_it_gathers():
    outbox = Outbox(si.NodeResponse)

    async def gather():
        accept(outbox, 2)

    accept(outbox, 1)
    with outbox.reader() as reader:
        assert len((await outbox.take(reader, gather)).accepted) == 3
    assert outbox.unread == 0


async def test_a_message_that_cannot_grow_does_not_wait():
    outbox, never = Outbox(si.NodeResponse), asyncio.Event().wait
    accept(outbox, MESSAGE_ITEMS + 1)
    outbox.message("rejected").rejected.add()
    with outbox.reader() as reader:
        for size in (MESSAGE_ITEMS, 1):
            async with asyncio.timeout(10):
                assert len((await outbox.take(reader, never)).accepted) == size


async def test_a_stream_that_opens_while_an_older_one_gathers_gets_the_message():
    outbox, gathered = Outbox(si.NodeResponse), asyncio.Event()
    accept(outbox, 1)
    with outbox.reader() as older:
        taking = asyncio.create_task(outbox.take(older, gathered.wait))
        await asyncio.sleep(0)
        with outbox.reader() as newer:
            outbox.dismiss(older)
            gathered.set()
            assert await taking is None
            assert len((await outbox.take(newer, gathered.wait)).accepted) == 1
