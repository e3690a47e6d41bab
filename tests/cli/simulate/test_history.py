"""What `moorage history` writes, read back and replayed."""

import json

import pytest

from moorage_api.errors import MoorageError
from moorage_api.v1.query_pb2 import NodeInfo
from moorage_api.v1.usage_pb2 import JobRun
from moorage_api.v1.workloads_pb2 import AdmissionSettings
from moorage_cli.cluster import objects
from moorage_cli.simulate import configs, session, trace
from moorage_cli.usage import config_file
from moorage_cli.usage import trace as written
from moorage_cli.usage.options import EPOCH, day_of
from moorage_shim.kube.meta import Meta
from moorage_shim.kube.objects import Node, NodeSpec, Taint
from moorage_shim.translate.maintenance import MAINTENANCE
from tests.core.usage.store import DAY, GPU, HOUR, MONDAY
from tests.e2e.shim.helpers import queue_file

CAPACITY = {"cpu": 8000, "memory": 2**36 + 4096, GPU: 8, "example.com/nic": 1, "pods": 110}
NODES = {
    "plain": Node(Meta(labels={"pool": "a"})),
    "tainted": Node(Meta(labels={"pool": "b"}), NodeSpec(taints=(Taint("k", "", "NoSchedule"),))),
}
ON_B = {"node_selector": [{"key": "pool", "value": "b"}], "tolerations": [{"operator": "Exists"}]}


def run(name, queue, created, runtime=HOUR, count=1, rules=None, **fields):
    pods = {"count": count, "requests": {GPU: 8 / count, "cpu": 1000}, "constraints": rules}
    times = {"created": MONDAY + created, "started": MONDAY + created, "runtime": runtime}
    return JobRun(name=f"ns/{name}", queue=queue, pod_sets=[pods], **times | fields)


@pytest.fixture
def replay(tmp_path):
    def starts(runs, queues=({"name": "a"},), quota=8, came=None, annotated=None, **settings):
        """Each pod's node and first start, in hours."""
        kueue = [objects.resource_flavor(), objects.cluster_queue("lab", {"cpu": 8, GPU: quota})]
        kueue.insert(0, config_file.configuration(AdmissionSettings(**settings)))
        known = [NodeInfo(name=name, instance_type=name, capacity=CAPACITY) for name in NODES]
        texts = {
            "nodes.csv": written.nodes_file(known, NODES, came or {}, annotated or {}),
            "pods.csv": written.pods_file(
                written.chosen(runs, MONDAY), MONDAY, MONDAY + DAY, CAPACITY
            ),
            "config.yaml": config_file.text_of(queue_file(*queues), kueue),
        }
        for name, text in texts.items():
            (tmp_path / name).write_text(text)
        nodes = trace.read_nodes(tmp_path / "nodes.csv")
        assert nodes[0].capacity | {"pods": 110} == CAPACITY
        inputs = session.Inputs(nodes, trace.read_pods(tmp_path / "pods.csv"))
        outcome = session.simulate(inputs, configs.load(tmp_path / "config.yaml"), None)
        assert not outcome.never_ran
        return {r.pod.name[3:]: (r.node, (r.start - MONDAY) / HOUR) for r in reversed(outcome.runs)}

    return starts


def test_both_kinds_of_queue_replay_with_their_priorities_and_rules(replay):
    runs = [
        run("pod", "root.a", 0),
        run("gang", "lab", 0, count=2, rules=ON_B),
        run("low", "root.a", 1, priority=-1000),
        run("high", "root.a", 2, priority=10),
    ]
    assert replay(runs) == {
        "pod": ("plain", 0),
        "gang/0": ("tainted", 0),
        "gang/1": ("tainted", 0),
        "high": ("plain", 1),
        "low": ("plain", 2),
    }


def test_a_changed_quota_changes_the_replay(replay):
    runs = [run("first", "lab", 0), run("second", "lab", 0, rules=ON_B)]
    assert [replay(runs, quota=quota)["second"][1] for quota in (8, 16)] == [1, 0]


def test_an_instance_type_is_there_from_its_first_node_unless_it_ran_before(replay):
    nodes = {name: Node(Meta(creation_timestamp="2026-12-29T00:00:00Z")) for name in NODES}
    known = [NodeInfo(name=name, instance_type=name) for name in NODES]
    came = written.first_seen(known, nodes, {"plain": MONDAY // DAY, "tainted": MONDAY // DAY + 1})
    runs = [run("old", "root.a", 0), run("new", "root.a", 0, rules=ON_B)]
    assert replay(runs, came=came) == {"old": ("plain", 0), "new": ("tainted", 24)}


@pytest.mark.parametrize("half_life", [0, 0.5, 604_800])
@pytest.mark.parametrize("strategies", [(), (1,), (0, 1)])
def test_the_cores_fair_sharing_is_read_back(tmp_path, strategies, half_life):
    past = {"half_life": half_life, "sampling_interval": 2, "resource_weights": {"memory": 1e-9}}
    live = AdmissionSettings(fair_strategies=strategies, admission_fair_sharing=past)
    documents = [config_file.configuration(live), objects.resource_flavor()]
    (path := tmp_path / "config.yaml").write_text(config_file.text_of(queue_file(), documents))
    read = configs.load(path).settings
    assert read.fair_strategies == strategies
    assert read.admission_fair_sharing == live.admission_fair_sharing


def test_a_resource_that_the_cluster_excludes_takes_room_and_no_quota(replay):
    runs = [run(name, "lab", 0) for name in ("first", "second")]
    for each in runs:
        each.pod_sets[0].requests.update({GPU: 1, "example.com/nic": 1})
    starts = replay(runs, excluded_resource_prefixes=["example.com/"])
    assert starts == {"first": ("plain", 0), "second": ("plain", 1)}


def test_a_maintenance_window_counts_from_when_it_was_set(replay, monkeypatch):
    meta = Meta(annotations={MAINTENANCE: "2026-12-28T05:00Z/2h"})
    monkeypatch.setitem(NODES, "plain", Node(meta))
    writes = [
        {"time": "2026-12-01T00:00:00Z", "fieldsV1": {"f:spec": {}}},
        {"time": "2026-12-28T02:00:00Z", "fieldsV1": {"f:annotations": {f"f:{MAINTENANCE}": {}}}},
    ]
    set_at = written.windows_set_at(json.dumps({"metadata": {"managedFields": writes}}).encode())
    runs = [
        run("before", "root.a", 0),
        run("unlimited", "root.a", 3 * HOUR),
        run("short", "root.a", 3 * HOUR, max_runtime=HOUR),
    ]
    starts = replay(runs, annotated={"plain": set_at})
    assert {name: hour for name, (_, hour) in starts.items()} == {
        "before": 0,
        "short": 3,
        "unlimited": 7,
    }


@pytest.mark.parametrize("cell", ["[[2,1]]", "[1,2]", "[[-1,2]]"])
def test_a_bad_window_is_named(tmp_path, cell):
    (path := tmp_path / "n.csv").write_text(
        f'sn,cpu_milli,memory_mib,gpu,maintenance\nn,1,1,0,"{cell}"\n'
    )
    with pytest.raises(MoorageError, match="line 2, column maintenance"):
        trace.read_nodes(path)


def test_a_budget_returns_on_the_day_that_it_would_have(replay):
    budget = {"moorage.io/budget-gpu-hours": "8", "moorage.io/budget-period": "week"}
    runs = [run("spends", "root.a", DAY), run("waits", "root.a", 2 * DAY)]
    assert replay(runs, [{"name": "a", "properties": budget}])["waits"][1] == 7 * 24


def test_a_job_is_there_once_and_only_for_its_time_since_the_first_day(replay):
    running = run("long", "root.a", -DAY, runtime=DAY + HOUR)
    ended = run("long", "root.a", -DAY, runtime=DAY + 2 * HOUR, ended=MONDAY + 2 * HOUR)
    earlier = run("earlier", "root.a", -DAY, ended=MONDAY - 1)
    namesake = run("long", "root.a", 60, started=0)
    assert replay([ended, running, earlier, namesake]) == {
        "long": ("plain", 0),
        "long~2": ("plain", 2),
    }


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("rules", "{bad"),
        ("topology", "[1]"),
        ("resources", '{""a"":-1}'),
        ("priority", "9" * 12),
        ("priority", "(5)"),
    ],
)
def test_a_bad_cell_is_named(tmp_path, column, cell):
    header = f"name,cpu_milli,memory_mib,num_gpu,creation_time,deletion_time,{column}"
    (path := tmp_path / "pods.csv").write_text(f'{header}\np,1,1,0,0,1,"{cell}"\n')
    with pytest.raises(MoorageError, match=f"line 2, column {column}"):
        trace.read_pods(path)


@pytest.mark.parametrize("text", ["0d", "24h", "yesterday", "2027-02-30", ""])
def test_a_day_that_cannot_be_read_is_refused(text):
    with pytest.raises(MoorageError, match="write a date"):
        day_of("--since", text, EPOCH)
