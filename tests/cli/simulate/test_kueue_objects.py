"""`moorage simulate --config` with Kueue's objects."""

import json

import pytest
import yaml

from moorage_api.errors import MoorageError
from moorage_api.v1 import workloads_pb2 as pb
from moorage_cli.simulate import configs
from moorage_cli.simulate.replay import Replay
from moorage_cli.simulate.workloads import Workloads

GPU = "nvidia.com/gpu"


def kueue(kind, name, version="v1beta2", **spec):
    header = {"apiVersion": f"kueue.x-k8s.io/{version}", "kind": kind}
    return {**header, "metadata": {"name": name}, "spec": spec}


def quota(gpus, flavor="any"):
    amounts = {"cpu": 100, "memory": "1Ti", GPU: gpus}
    resources = [{"name": name, "nominalQuota": amount} for name, amount in amounts.items()]
    flavors = [{"name": flavor, "resources": resources}]
    return [{"coveredResources": list(amounts), "flavors": flavors}]


def queue(name, gpus, flavor="any", **spec):
    return kueue("ClusterQueue", name, resourceGroups=quota(gpus, flavor), **spec)


@pytest.fixture
def config(tmp_path):
    def write(*objects, dump=yaml.safe_dump_all):
        (tmp_path / "kueue.yaml").write_text(dump([kueue("ResourceFlavor", "any"), *objects]))
        return "--config", tmp_path / "kueue.yaml"

    return write


def times(runs):
    return sorted((name, int(start), int(end)) for name, _, start, end in runs)


def test_the_only_queue_takes_every_job_and_a_group_starts_whole(simulate, config):
    pods = ["p,2,0,10,,,other", "g0,1,1,6,,g", "g1,2,2,7,,g"]
    figures, runs = simulate(pods, *config(queue("all", 4)))
    assert times(runs) == [("g0", 10, 15), ("g1", 10, 15), ("p", 0, 10)]
    assert figures["waits_by_queue"]["all"]["max"] == 8


def test_a_member_that_ends_frees_its_quota(simulate, config):
    _, runs = simulate(["g0,2,0,10,,g", "g1,2,0,99,,g", "p,2,1,2"], *config(queue("all", 4)))
    assert ("p", 10, 11) in times(runs)


@pytest.mark.parametrize(
    "dump", [yaml.safe_dump_all, lambda items: yaml.safe_dump({"kind": "List", "items": items})]
)
@pytest.mark.parametrize(("version", "key"), [("v1beta2", "cohortName"), ("v1beta1", "cohort")])
def test_a_borrower_is_preempted_whole_and_its_unfinished_pods_run_again(
    simulate, config, dump, version, key
):
    spec = {key: "lab", "version": version, "preemption": {"reclaimWithinCohort": "Any"}}
    queues = config(queue("a", 2, **spec), queue("b", 4, **spec), dump=dump)
    pods = ["g0,2,0,100,,g,a", "g1,2,0,100,,g,a", "g2,2,0,5,,g,a", "p,4,10,30,,,b"]
    figures, runs = simulate(pods, *queues)
    assert times(runs) == [
        ("g0", 0, 10), ("g0", 30, 130), ("g1", 0, 10), ("g1", 30, 130), ("g2", 0, 5), ("p", 10, 30)
    ]  # fmt: skip
    assert (figures["pods_run"], figures["preemptions"]) == (4, 2)


def test_a_cohort_lends_and_a_flavor_chooses_the_nodes(simulate, config):
    flavor = kueue("ResourceFlavor", "v100", nodeLabels={"nvidia.com/gpu.product": "V100"})
    cohort = kueue("Cohort", "lab", resourceGroups=quota(4, "v100"))
    _, runs = simulate(
        ["p,4,0,9"], *config(flavor, cohort, queue("a", 0, "v100", cohortName="lab"))
    )
    assert runs == [("p", "b", "0", "9")]


def test_each_job_that_is_never_admitted_is_reported_with_the_cause(simulate, config):
    queues = [queue("a", 2), queue("held", 2, stopPolicy="Hold"), queue("odd", 2, "gone")]
    pods = [f"{name},1,0,9,,,{name}" for name in ("team", "held", "odd", "nope")] + [
        "big,3,0,9,,,a"
    ]
    figures, runs = simulate(pods, *config(*queues, kueue("LocalQueue", "team", clusterQueue="a")))
    assert times(runs) == [("team", 0, 9)]
    causes = {"held": "stopped", "odd": "flavor: gone", "nope": "'nope'", "big": "can never give"}
    assert {
        pod: causes[pod] for pod, why in figures["never_ran"].items() if causes[pod] in why
    } == causes


@pytest.mark.parametrize(
    ("strategy", "policy", "start"),
    [
        ("BestEffortFIFO", "strict", 20),
        ("StrictFIFO", "best-effort", 2),
        ("StrictFIFO", None, 20),
    ],
)
def test_the_policy_overrides_the_queueing_strategy(simulate, config, strategy, policy, start):
    options = [
        *config(queue("all", 4, queueingStrategy=strategy)),
        *(["--policy", policy] if policy else []),
    ]
    _, runs = simulate(["old,2,0,10", "big,4,1,11", "small,1,2,3"], *options)
    assert ("small", start, start + 1) in times(runs)


@pytest.mark.parametrize(("policy", "sent"), [("best-effort", True), ("backfill", False)])
def test_the_policy_turns_a_cluster_queues_reservations_off_and_on(policy, sent):
    replay, seen = Replay(configs.one_queue().partitions[0], 1), []
    replay.send = seen.append
    written = pb.WorkloadCommand(put_cluster_queue={"name": "q", "best_effort": not sent})
    Workloads(replay, policy).send(written)
    assert seen[0].message.put_cluster_queue.best_effort == sent


def test_a_file_changes_the_quota_of_a_snapshot(simulate, config, tmp_path):
    pod_sets = [{"name": "main", "count": 1, "requests": {"cpu": 1000}}]
    workload = {"namespace": "lab", "name": "w", "cluster_queue": "q", "pod_sets": pod_sets}
    commands = [
        {"add_node": {"name": "a", "capacity": {"cpu": 4000, "pods": 9}}},
        {"workload": {"put_flavor": {"name": "live"}}},
        {"workload": {"put_cluster_queue": {"name": "q"}}},
        {"workload": {"application": "w", "put_workload": workload | {"active": True}}},
    ]
    head = {"format": "moorage-snapshot", "version": 1, "taken": 1e9, "queue_file": ""}
    (tmp_path / "live.json").write_text(json.dumps(head | {"commands": commands}))
    options = ["--snapshot", tmp_path / "live.json", "--assume-runtime", 5]
    assert simulate(None, *options)[1] == []
    assert times(simulate(None, *options, *config(queue("q", 0, "live")))[1]) == [
        ("lab/w-main-0", 0, 5)
    ]


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("StrictFIFO", "Strict", r"kueue.yaml:\d+: queueingStrategy .* did you mean 'StrictFIFO'"),
        ("nominalQuota", "nominalQuta", "did you mean 'nominalQuota'"),
        ("1Ti", "1TB", "'1TB' is not a quantity"),
        ("v1beta2", "v1alpha1", "apiVersion cannot be"),
        ("- memory", "- cpu", "lists 'cpu' twice"),
        ("name: b\n", "name: a\n", "ClusterQueue 'a' is given twice"),
    ],
)
def test_a_slip_that_the_api_server_would_refuse_is_named(config, right, wrong, cause):
    _, path = config(queue("a", 1, queueingStrategy="StrictFIFO"), queue("b", 1))
    path.write_text(path.read_text().replace(right, wrong))
    with pytest.raises(MoorageError, match=cause):
        configs.load(path)


def configuration(**fields):
    return {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", **fields}


def test_a_configuration_among_the_objects_turns_fair_sharing_on(simulate, config):
    pods = [f"{team}{index},1,0,10,,,{team}" for team in "ab" for index in range(4)]
    shared = [
        kueue("Cohort", "all", resourceGroups=quota(4)),
        queue("a", 0, cohortName="all"),
        queue("b", 0, cohortName="all", fairSharing={"weight": 3}),
    ]
    one = [
        queue("q", 4, admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"}),
        kueue("LocalQueue", "b", clusterQueue="q", fairSharing={"weight": 3}),
    ]
    for objects, first in (
        (shared, "aaaa"),
        ([*shared, configuration(fairSharing={})], "abbb"),
        ([*one, configuration(admissionFairSharing={"usageHalfLifeTime": "1h"})], "abbb"),
    ):
        runs = times(simulate(pods, *config(*objects))[1])
        assert "".join(name[0] for name, start, _ in runs if start == 0) == first
