"""A pod that names a queue gets no node from another scheduler, or by naming one."""

import msgspec
import pytest

from moorage_cli.cluster import objects
from moorage_shim.webhook.gate import gate
from moorage_shim.webhook.review import RefusalError, Request
from moorage_shim.workloads.api.names import ADMISSION_GATE, QUEUE_LABEL

QUEUED = {QUEUE_LABEL: "q"}
OWN, OTHER = {"name": ADMISSION_GATE}, {"name": "example.com/other"}


def gates_set(**pod):
    request = {"uid": "1", "kind": {"kind": "Pod"}, "object": objects.pod("p", **pod)}
    return [step["value"] for step in gate(msgspec.convert(request, Request), ["moorage"])]


def test_only_a_queued_pod_of_another_scheduler_is_gated_and_only_once():
    other = {"schedulerName": "volcano"}
    assert gates_set(labels=QUEUED, schedulingGates=[OTHER], **other) == [[OTHER, OWN]]
    assert gates_set(labels=QUEUED, schedulingGates=[OWN], **other) == []
    assert gates_set(labels=QUEUED) == gates_set(**other) == gates_set(nodeName="n") == []


def test_a_queued_pod_may_not_name_its_node():
    with pytest.raises(RefusalError, match="nodeName"):
        gates_set(labels=QUEUED, nodeName="n")
