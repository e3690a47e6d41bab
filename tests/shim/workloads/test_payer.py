from unittest.mock import MagicMock

from moorage_api.v1 import workloads_pb2 as pb
from moorage_shim.workloads.controller import WorkloadController
from moorage_shim.workloads.settings import Settings
from tests.shim.workloads.builders import workload


def test_a_pod_is_paid_for_by_the_last_admission_seen_or_else_by_its_workloads_queue():
    reconciler, one = WorkloadController(MagicMock(), Settings())._reconciler, workload()

    def payer_after(**state):
        reconciler._exchange(one).update(pb.Workload(**state), "1")
        payer = reconciler.payer(one, "main")
        return payer and payer.cluster_queue

    assert payer_after() is None
    assert payer_after(cluster_queue="evicted-from") == "evicted-from"
    assert payer_after(cluster_queue="other", admission={"cluster_queue": "cq"}) == "cq"
    assert payer_after(cluster_queue="other") == "cq"
