import json
from math import inf
from types import SimpleNamespace

import msgspec
import pytest

from moorage_shim.kube.errors import GoneError
from moorage_shim.kube.meta import parse_time
from moorage_shim.kube.objects import Pod
from moorage_shim.plugin import Payer
from moorage_shim.record import pod_times
from moorage_shim.record.layout import FORMAT
from moorage_shim.record.pod_times import PodTimes
from moorage_shim.workloads.api.names import CLUSTER_QUEUE_LABEL, WORKLOAD_ANNOTATION

LIVE = SimpleNamespace(missed_since=inf)
START, UNREADY, END = (f"2024-10-04T00:00:{second}Z" for second in (10, 20, 30))


@pytest.fixture
def clock(monkeypatch):
    """A minute after START."""
    clock = SimpleNamespace(now=parse_time(START) + 60, monotonic=lambda: 100)
    clock.time = lambda: clock.now
    monkeypatch.setattr(pod_times, "time", clock)
    return clock


def made(phase="Running", node="n", ends=(), **meta):
    conditions = [
        {"type": "PodScheduled", "status": "True", "lastTransitionTime": START},
        {"type": "Ready", "status": "False", "lastTransitionTime": UNREADY},
    ]
    states = [{"name": "c", "state": {"terminated": {"finishedAt": end}}} for end in ends]
    manifest = {"spec": {"nodeName": node}}
    manifest["metadata"] = {"name": "p", "namespace": "default", "uid": "u", **meta}
    manifest["status"] = {"phase": phase, "conditions": conditions, "containerStatuses": states}
    return msgspec.json.decode(json.dumps(manifest), type=Pod)


@pytest.mark.parametrize(("ends", "end"), [((UNREADY, END), END), ((), UNREADY)])
def test_a_pod_that_finished_unseen_is_told_until_the_record_has_it(clock, ends, end):
    times = PodTimes(lambda _: True, lambda _: None, LIVE)
    times.on_finished(finished := made("Succeeded", ends=ends))
    [told] = times.take()
    assert (told.start, told.end) == (parse_time(START), parse_time(end))
    times.on_finished(finished)
    assert (times.take(), times.take(again=True)) == ([], [told])
    times.stored(clock.now)
    times.on_finished(finished)
    assert times.take(again=True) == []


def test_an_ended_pod_is_told_with_its_rules(clock):
    times, finished = PodTimes(lambda _: True, lambda _: None, LIVE), made("Succeeded")
    finished.spec.node_selector = msgspec.Raw(b'{"type": "a100"}')
    times.on_finished(finished)
    assert [label.value for label in times.take()[0].constraints.node_selector] == ["a100"]


def test_an_end_that_the_record_has_passed_is_told_until_it_passes_the_news_too(clock):
    """The core has counted the pod until now, and a snapshot would keep that."""
    times = PodTimes(lambda _: True, lambda _: None, LIVE)
    times.stored(parse_time(END) + 5)
    times.on_pod(made("Failed", ends=[END]), None)
    [told] = times.take()
    assert told.end == parse_time(END)
    times.stored(clock.now - 1)
    assert times.take(again=True) == [told]


@pytest.mark.parametrize(
    ("unseen", "deadline", "ran"), [(-inf, None, 60), (49, None, 35), (49, END, 15), (9, END, 20)]
)
async def test_a_pod_that_no_revision_shows_ended_halfway_through_the_time_unseen(
    clock, unseen, deadline, ran
):
    async def forgotten(*_):
        raise GoneError(410, "Expired", "compacted")

    watch = SimpleNamespace(missed_since=100 - unseen, missed_version="1", version="9")
    watch.last_state = forgotten
    times = PodTimes(lambda _: True, lambda _: None, watch)
    times.on_pod(made(deletionTimestamp=deadline), None)
    await times.look_up_vanished()
    assert [each.end - each.start for each in times.take()] == [ran]


def test_a_pod_whose_workload_was_never_seen_says_itself_which_cluster_queue_it_ran_in():
    times = PodTimes(lambda _: True, lambda _: None, LIVE)
    marks = {"labels": {CLUSTER_QUEUE_LABEL: "lab"}, "annotations": {WORKLOAD_ANNOTATION: "w"}}
    times.on_replayed(made("Failed", ends=[END], **marks), was_deleted=True)
    assert [(t.cluster_queue, t.workload, t.name) for t in times.take()] == [
        ("lab", "default/w", "")
    ]


def test_a_pod_stays_its_cluster_queues_when_its_workload_goes_first():
    payers = {"u": Payer("lab", "ann", {"cpu": "spot"}, "default/train")}
    times = PodTimes(lambda _: True, lambda each: payers.get(each.metadata.uid), LIVE)
    times.on_pod(made(node=""), made())
    assert [each.start for each in times.take()] == [parse_time(START)]
    payers.clear()
    times.on_pod(made("Failed", ends=[END]), None)
    [told] = times.take()
    assert (told.cluster_queue, told.user, told.name) == ("lab", "ann", "")
    assert told.workload == "default/train"


async def test_a_record_of_a_later_format_is_left_alone_and_stops_no_scheduling(api, scripted):
    meta = {"name": "moorage-usage", "annotations": {FORMAT: "2"}}
    await api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta})
    await scripted.start_shim()
    assert not scripted.sent("usage")
    await api.delete("ConfigMap", "moorage-usage")
    await scripted.until(lambda: any(each.HasField("stored") for each in scripted.sent("usage")))
