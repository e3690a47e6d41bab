import asyncio
from types import SimpleNamespace

from moorage_shim import work_queue
from moorage_shim.backoff import Backoff
from moorage_shim.binder import events
from moorage_shim.kube.errors import UnreachableError, WritesStoppedError
from moorage_shim.kube.gate import WriteGate
from moorage_shim.kube.meta import Meta
from moorage_shim.work_queue import WorkQueue
from tests.support import eventually, never


def test_pauses_double_up_to_the_longest_and_start_again_after_a_reset():
    backoff = Backoff(1, 5)
    assert [backoff.pause() for _ in range(5)] == [1, 2, 4, 5, 5]
    backoff.reset()
    assert backoff.pause() == 1


async def test_a_key_keeps_its_place_and_never_has_two_passes_at_once(background):
    started, finish = [], asyncio.Event()

    async def reconcile(key):
        started.append(key)
        await finish.wait()

    queue = WorkQueue(reconcile, workers=4)
    for key in "aba":
        queue.add(key)
    background(queue.run())
    await eventually(lambda: len(started) == 2)
    for key in "aac":
        queue.add(key)
    await eventually(lambda: "c" in started)
    assert started == ["a", "b", "c"]
    finish.set()
    await eventually(lambda: started == ["a", "b", "c", "a"])


async def test_background_keys_wait_for_a_lull_and_never_overlap_another_pass(background):
    started, lull, finish = [], asyncio.Event(), asyncio.Event()

    async def reconcile(key):
        started.append(key)
        await finish.wait()

    queue = WorkQueue(reconcile, 2, before_each=lull.wait, background_workers=1)
    queue.add_in_background("a")
    queue.add_in_background("b")
    queue.add("a")
    background(queue.run())
    await eventually(lambda: started == ["a"])
    assert queue.is_in_background("a")
    lull.set()
    await eventually(lambda: started == ["a", "b"])
    finish.set()
    await eventually(lambda: started == ["a", "b", "a"])


async def test_a_failed_pass_is_repeated_and_holds_up_no_other_key(background, monkeypatch):
    monkeypatch.setattr(work_queue, "FIRST_RETRY_SECONDS", 0.001)
    passes = []
    errors = {"down": [UnreachableError()] * 2, "odd": [ValueError()], "late": [WritesStoppedError]}

    async def reconcile(key):
        passes.append(key)
        if errors.get(key):
            raise errors[key].pop()

    queue = WorkQueue(reconcile, workers=1)
    for key in ("down", "odd", "late", "fine", "dropped"):
        queue.add(key)
    queue.discard("dropped")
    background(queue.run())
    await eventually(lambda: len(passes) == 7)
    await never(lambda: len(passes) > 7, 0.1)
    assert sorted(passes) == ["down"] * 3 + ["fine", "late", "odd", "odd"]


async def test_only_the_latest_event_is_written_and_the_oldest_goes_when_full(
    background, monkeypatch
):
    monkeypatch.setattr(events, "MAX_QUEUED", 2)
    written = []

    async def create(_path, event):
        written.append((event["involvedObject"]["name"], event["message"]))

    recorder = events.EventRecorder(SimpleNamespace(gate=WriteGate(), create=create))
    for name, message in ("a1", "b1", "c1", "b2"):
        recorder.record("v1", "Pod", Meta(name=name), "Scheduled", message)
    background(recorder.run())
    await eventually(lambda: written == [("b", "2"), ("c", "1")])
