import asyncio
from types import SimpleNamespace

import grpc
import pytest

from moorage_api.channel import CoreError
from moorage_core.engine import commands as cmd
from moorage_core.query import paging
from moorage_core.server import pacing
from tests.core.server.observe.watched import Watched


async def test_queues_show_use_against_guarantee_and_maximum(core):
    root, a, b = await core.query.queues()
    assert (root.max["cpu"], root.applications, b.applications) == (8000, 1, 0)
    assert [a.used, a.pending, a.guaranteed, a.max] == [
        {"cpu": n} for n in (4000, 2000, 2000, 4000)
    ]
    assert root.pending_pods == a.pending_pods == 1


async def test_a_node_counts_every_schedulers_pods(core):
    (node,) = await core.query.nodes()
    assert (node.instance_type, node.used, node.pods) == ("m5.large", {"cpu": 5000}, 3)


async def test_usage_counts_running_pods_and_is_kept_after_completion(core):
    (running,) = await core.query.applications()
    assert running.usage[0].resource_seconds["cpu"] >= 4000 * 100
    core.wait(10)
    core.send(cmd.RemoveApplication("train"))
    (done,) = await core.query.applications(state="completed")
    assert done.finished == core.now
    assert [(u.instance_type, u.resource_seconds) for u in done.usage] == [
        ("m5.large", {"cpu": pytest.approx(40_000)})
    ]


async def test_applications_can_be_filtered(core):
    core.app("other", "root.b", user="Bob")
    core.app("refused", "root.nowhere")
    core.app("train", "root.a")

    async def ids(**filters):
        return [app.id for app in await core.query.applications(**filters)]

    assert await ids(queue="root") == ["other", "train"]
    assert await ids(queue="root.B") == await ids(search="bOB") == ["other"]
    assert await ids(state="waiting") == ["train"]
    assert await ids(state="rejected") == ["refused"]


async def test_a_dynamic_queues_applications_can_be_listed_after_it_has_gone():
    rig = Watched(placementrules=[{"name": "provided", "create": True}])
    rig.app("done", "root.made")
    rig.send(cmd.RemoveApplication("done"))
    async with rig.serving():
        assert [app.id for app in await rig.query.applications(queue="root.made")] == ["done"]


async def test_listings_follow_their_pages_to_the_end(monkeypatch):
    monkeypatch.setattr(paging, "MAX_PAGE_SIZE", 2)
    rig = Watched([{"name": "a", "queues": [{"name": "x"}]}, {"name": "a-b"}, {"name": "q"}])
    for n in range(5):
        rig.node(f"n{4 - n}", 1)
        rig.app(f"app{n}", created=n + 1)
    async with rig.serving():
        assert [node.name for node in await rig.query.nodes()] == [f"n{n}" for n in range(5)]
        assert [app.id[-1] for app in await rig.query.applications()] == list("43210")
        paths = [queue.path for queue in await rig.query.queues()]
        assert paths == ["root", "root.a", "root.a.x", "root.a-b", "root.q"]


async def test_totals_beyond_64_bits_do_not_break_a_listing(core):
    core.nodes(big={"memory": 2**63 - 1}, bigger={"memory": 2**63 - 1})
    assert (await core.query.queues())[0].max["memory"] == 2**63 - 1
    assert (await core.get("/api/overview"))["nodes"] == 3
    assert (await core.get("/ws/v1/partitions"))[0]["totalNodes"] == 3


async def test_events_continue_from_where_the_last_call_ended(core):
    first = await core.query.events()
    assert "train-0 was placed on n1" in [event.message for event in first.events]
    core.release("train-2")
    assert [event.kind for event in (await core.query.events(first.next)).events] == ["withdrawn"]


async def test_a_bad_question_names_its_cause(core):
    for call, code, cause in [
        (core.query.nodes("other"), "NOT_FOUND", "no partition 'other'; the core has default"),
        (core.query.applications(queue="a"), "NOT_FOUND", "no queue 'a'"),
        (core.query.applications(state="runing"), "INVALID_ARGUMENT", "running"),
        (core.query.explain("x" * 100_000), "NOT_FOUND", "knows no pod, application or queue"),
    ]:
        with pytest.raises(CoreError, match=cause) as refusal:
            await call
        assert refusal.value.code is grpc.StatusCode[code]


async def test_readers_take_turns_while_the_engine_is_busy(monkeypatch):
    clock, pauses = [0.0], []

    async def sleep(seconds):
        clock[0] += 0 if seconds else 0.002  # The engine uses its turn.
        pauses.append(seconds)

    monkeypatch.setattr(pacing, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(pacing, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(pacing.Pace, "_last_turn", 0.0)
    for _ in range(3):
        await pacing.Pace().pause()
    assert pauses[1::2] == pytest.approx([0.009, 0.016, 0.023])


async def test_a_view_in_the_background_lets_the_others_finish_first(monkeypatch):
    monkeypatch.setattr(pacing, "SLICE_SECONDS", 1e-9)
    monkeypatch.setattr(pacing, "BUSY_PAUSE_SECONDS", 0)
    order = []

    def view(name):
        for _ in range(3):
            order.append(name)
            yield

    await asyncio.gather(pacing.paced(view("a")), pacing.paced(view("b"), background=True))
    assert "".join(order) == "abaabb"


async def test_a_long_read_gives_the_thread_back_between_slices(monkeypatch):
    monkeypatch.setattr(pacing, "SLICE_SECONDS", 0)
    order = []

    def view():
        for _ in range(3):
            order.append("read")
            yield
        return "answer"

    asyncio.get_running_loop().call_soon(order.append, "engine")
    assert await pacing.paced(view()) == "answer"
    assert order == ["read", "engine", "read", "read"]
