import json

import msgspec
import pytest

from moorage_shim.kube.meta import parse_time
from moorage_shim.kube.objects import Pod
from moorage_shim.plugin import Payer
from moorage_shim.record.layout import FORMAT
from moorage_shim.record.pod_times import PodTimes

START, UNREADY, END = (f"2024-10-04T00:00:{second}Z" for second in (10, 20, 30))


def made(phase="Running", node="n", ends=()):
    conditions = [
        {"type": "PodScheduled", "status": "True", "lastTransitionTime": START},
        {"type": "Ready", "status": "False", "lastTransitionTime": UNREADY},
    ]
    states = [{"name": "c", "state": {"terminated": {"finishedAt": end}}} for end in ends]
    manifest = {"spec": {"nodeName": node}}
    manifest["metadata"] = {"name": "p", "namespace": "default", "uid": "u"}
    manifest["status"] = {"phase": phase, "conditions": conditions, "containerStatuses": states}
    return msgspec.json.decode(json.dumps(manifest), type=Pod)


@pytest.mark.parametrize(("ends", "end"), [((UNREADY, END), END), ((), UNREADY)])
def test_a_pod_that_finished_unseen_is_told_until_the_record_has_it(ends, end):
    times = PodTimes(lambda _: True, lambda _: None)
    times.on_finished(finished := made("Succeeded", ends=ends))
    [told] = times.take()
    assert (told.start, told.end) == (parse_time(START), parse_time(end))
    times.on_finished(finished)
    assert (times.take(), times.take(again=True)) == ([], [told])
    times.stored(told.end)
    times.on_finished(finished)
    assert times.take(again=True) == []


def test_a_pod_stays_its_cluster_queues_when_its_workload_goes_first():
    payers = {"u": Payer("lab", "ann", {"cpu": "spot"})}
    times = PodTimes(lambda _: True, lambda each: payers.get(each.metadata.uid))
    times.on_pod(made(node=""), made())
    assert [each.start for each in times.take()] == [parse_time(START)]
    payers.clear()
    times.on_pod(made("Failed", ends=[END]), None)
    [told] = times.take()
    assert (told.cluster_queue, told.user, told.name) == ("lab", "ann", "")


async def test_a_record_of_a_later_format_is_left_alone_and_stops_no_scheduling(api, scripted):
    meta = {"name": "moorage-usage", "annotations": {FORMAT: "2"}}
    await api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta})
    await scripted.start_shim()
    assert not scripted.sent("usage")
    await api.delete("ConfigMap", "moorage-usage")
    await scripted.until(lambda: any(each.HasField("stored") for each in scripted.sent("usage")))
