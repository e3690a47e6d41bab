import pytest

from moorage_cli.cluster.objects import cluster_queue, local_queue
from moorage_shim.workloads.api.policies import LimitRange, RuntimeClass
from moorage_shim.workloads.api.queues import ClusterQueue, LocalQueue
from moorage_shim.workloads.costing import Costing
from moorage_shim.workloads.view import View
from tests.shim.workloads.builders import decoded, workload


def cost(resources, *limits, excluded=(), **pod):
    runtime = {
        "overhead": {"podFixed": {"cpu": "250m"}},
        "scheduling": {"nodeSelector": {"vm": "y"}},
    }
    view = View(
        cluster_queues={"cq": decoded(ClusterQueue, cluster_queue("cq", {"net.example/fast": 0}))},
        local_queues={"team/q": decoded(LocalQueue, local_queue("q", "cq", "team"))},
        runtime_classes={"heavy": decoded(RuntimeClass, runtime)},
        limit_ranges={"team": {"r": decoded(LimitRange, {"spec": {"limits": limits}})}},
    )
    spec = {"containers": [{"name": "main", "resources": resources}]} | pod
    return Costing(view, excluded).of(workload(pod=spec))[0]


def container(**limit):
    return {"type": "Container"} | limit


@pytest.mark.parametrize(
    ("resources", "limits", "cpu"),
    [
        ({"requests": {"cpu": 0.5}}, [], 500),
        ({"limits": {"cpu": 2}}, [], 2000),
        ({}, [container(defaultRequest={"cpu": "1"})], 1000),
        ({}, [container(default={"cpu": "3"})], 3000),
        ({"requests": {"cpu": "2"}}, [container(defaultRequest={"cpu": "1"})], 2000),
        ({"limits": {"cpu": "2"}}, [container(defaultRequest={"cpu": "1"})], 2000),
        ({}, [container(default={"cpu": "3"}, defaultRequest={"cpu": "1"})], 1000),
    ],
)
def test_a_containers_own_limit_stands_in_for_its_request_before_any_default(
    resources, limits, cpu
):
    assert dict(cost(resources, *limits).message.requests) == {"cpu": cpu}


def test_a_runtime_class_adds_its_overhead_and_its_nodes():
    message = cost({"requests": {"cpu": "1"}}, runtimeClassName="heavy").message
    assert message.requests["cpu"] == 1250
    assert [label.key for label in message.constraints.node_selector] == ["vm"]


def test_a_null_in_a_template_reads_as_absent():
    found = cost({"requests": {"cpu": "1", "memory": None}}, initContainers=None, priority=None)
    assert (found.fault, dict(found.message.requests)) == ("", {"cpu": 1000})


def test_an_excluded_resource_needs_room_and_any_quota_that_its_queue_does_set():
    requests = {"cpu": "1", "net.example/nic": 1, "net.example/fast": 2}
    found = cost({"requests": requests}, excluded=("net.example/",)).message
    assert dict(found.requests) == {"cpu": 1000, "net.example/fast": 2}
    assert dict(found.excluded_requests) == {"net.example/nic": 1}


@pytest.mark.parametrize(
    ("resources", "limits", "cause"),
    [
        ({"requests": {"cpu": "lots"}}, [], "lots"),
        ({"requests": {"cpu": "-1"}}, [], "negative"),
        ({"requests": ["cpu"]}, [], "resources.requests"),
        ({"requests": {"cpu": "2"}, "limits": {"cpu": "1"}}, [], "more cpu than its limit"),
        ({"requests": {"cpu": "2"}}, [container(max={"cpu": "1"})], "LimitRange"),
        ({"requests": {"cpu": "1"}}, [{"type": "Pod", "min": {"cpu": "2"}}], "LimitRange"),
    ],
)
def test_a_template_that_can_make_no_pod_says_why(resources, limits, cause):
    assert cause in cost(resources, *limits).fault
