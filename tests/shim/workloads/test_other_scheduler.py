from unittest.mock import MagicMock

import pytest

from moorage_shim.kube.objects import Pod
from moorage_shim.workloads.controller import WorkloadController
from moorage_shim.workloads.settings import Settings
from tests.shim.workloads.builders import decoded, workload


@pytest.mark.parametrize(
    ("owner", "spec", "warnings"),
    [
        ("w", {"schedulerName": "default-scheduler"}, 1),
        ("w", {"schedulerName": "moorage"}, 0),
        ("w", {"schedulerName": "default-scheduler", "nodeName": "n"}, 0),
        ("unknown", {"schedulerName": "default-scheduler"}, 0),
    ],
)
def test_a_member_that_waits_for_another_scheduler_is_warned_once(owner, spec, warnings):
    host = MagicMock(scheduler_names=frozenset({"moorage"}))
    controller = WorkloadController(host, Settings())
    controller._on_workload(None, workload())
    metadata = {"namespace": "team", "annotations": {"kueue.x-k8s.io/workload": owner}}
    pod = decoded(Pod, {"metadata": metadata, "spec": spec})
    controller.on_pod(None, pod)
    controller.on_pod(pod, pod)
    reasons = [call.args[3] for call in host.events.record.call_args_list]
    assert reasons == ["OtherScheduler"] * warnings
