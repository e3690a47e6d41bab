"""A replay plays the owners of a snapshot's Workloads."""

from moorage_api.v1 import scheduler_pb2
from moorage_api.v1 import workloads_pb2 as pb
from moorage_cli.simulate import session
from moorage_cli.simulate.snapshot_file import Snapshot

TAKEN = 1_800_000_000.0
ADMISSION = {"cluster_queue": "q", "pod_sets": [
    {"name": "main", "count": 1, "flavors": {"cpu": "f"}, "usage": {"cpu": 1000}}
]}  # fmt: skip


def workload(name, cpu=1000, **fields):
    pod_sets = [{"name": "main", "count": 1, "requests": {"cpu": cpu}}]
    spec = {"namespace": "lab", "name": name, "cluster_queue": "q", "pod_sets": pod_sets}
    spec |= {"active": True, "revision": 1, "queue_time": TAKEN - 10, **fields}
    return pb.WorkloadCommand(application=name, put_workload=spec)


def replay(*commands, quota=1000, **queue):
    flavor = {"flavor": "f", "resources": [{"resource": "cpu", "nominal": quota}]}
    groups = [{"covered_resources": ["cpu"], "flavors": [flavor]}]
    capacity = {"cpu": 4000, "pods": 10}
    nodes = [{"uid": n, "name": n, "capacity": capacity, "labels": {"pool": n}} for n in "ab"]
    commands = [
        pb.WorkloadCommand(put_flavor={"name": "f", "node_labels": {"pool": "b"}}),
        pb.WorkloadCommand(put_cluster_queue={"name": "q", "resource_groups": groups, **queue}),
        *commands,
    ]
    stream = [scheduler_pb2.Command(add_node=node) for node in nodes]
    stream += [scheduler_pb2.Command(workload=each) for each in commands]
    inputs = session.Inputs([], [], Snapshot(TAKEN, "", stream), 60)
    session.simulate(inputs, None, None)  # a comparison replays one snapshot twice
    outcome = session.simulate(inputs, None, None)
    runs = [(r.pod.name, r.node, r.start - TAKEN, r.end - TAKEN) for r in outcome.runs]
    return runs, outcome.never_ran


def test_a_workload_that_is_never_admitted_is_reported():
    runs, never_ran = replay(workload("big", cpu=2000), workload("off", active=False))
    assert runs == []
    assert "can never give" in never_ran["lab/big-main-0"]
    assert "deactivated" in never_ran["lab/off-main-0"]


def test_an_admitted_workload_whose_pods_had_not_come_runs_and_frees_its_quota():
    runs, _ = replay(workload("first", admission=ADMISSION), workload("next"))
    assert runs == [("lab/first-main-0", "b", 0, 60), ("lab/next-main-0", "b", 60, 120)]


def test_a_workload_caught_in_its_eviction_queues_again():
    victim = workload("victim", admission=ADMISSION, evicted=True)
    runs, _ = replay(victim, workload("urgent", priority=9))
    assert runs == [("lab/urgent-main-0", "b", 0, 60), ("lab/victim-main-0", "b", 60, 120)]


def test_pods_keep_to_their_flavor_and_their_queues_limit():
    runs, _ = replay(workload("w"), quota_only=True, default_max_runtime=5)
    assert runs == [("lab/w-main-0", "b", 0, 5)]


def test_waiting_for_ready_pods_does_not_run_workloads_one_at_a_time():
    settings = pb.WorkloadCommand(settings={"block_admission": True})
    runs, _ = replay(settings, workload("one"), workload("two"), quota=2000)
    assert [start for _, _, start, _ in runs] == [0, 0]
