from moorage_api.v1 import workloads_pb2 as pb
from tests.core.engine.admission.owner import LOWER, pod_set


def test_a_preview_says_where_it_would_run_or_whom_it_would_preempt_and_changes_nothing(bare):
    bare.machine("n", 4)
    bare.queue("q", 4, within_cluster_queue=LOWER)
    bare.start("low", 2)
    heard = len(bare.decisions)

    def preview(count, priority=0, queue="q"):
        spec = pb.Workload(cluster_queue=queue, priority=priority, pod_sets=[pod_set(count=count)])
        return bare.s.admission.preview(spec)

    assert [node.name for _, node in preview(2).seats] == ["n", "n"]
    assert preview(3).wait.reason == pb.WORKLOAD_WAIT_REASON_QUOTA
    assert [app.id for app in preview(3, priority=9).victims] == ["low"]
    assert "does not exist" in preview(1, queue="nowhere").wait.message
    assert not bare.step()
    assert (len(bare.decisions), bare.admitted()) == (heard, {"low"})
