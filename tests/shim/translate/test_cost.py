import msgspec
import pytest

from moorage_api.quantity import QuantityError
from moorage_shim.kube.objects import Pod
from moorage_shim.translate.cost import pod_cost


def cost(status=None, **spec):
    pod = msgspec.json.decode(msgspec.json.encode({"spec": spec, "status": status or {}}), type=Pod)
    return pod_cost(pod.spec, pod.status)


def asks(name="main", **requests):
    return {"name": name, "resources": {"requests": requests}}


def sidecar(**requests):
    return {**asks("sidecar", **requests), "restartPolicy": "Always"}


def test_containers_and_overhead_add_up_and_zeros_are_dropped():
    containers = [asks(cpu="0.25", memory="1Ki"), asks(cpu=1, gpu=0)]
    assert cost(containers=containers, overhead={"cpu": "5m"}) == {"cpu": 1255, "memory": 1024}


def test_the_largest_init_container_counts_for_each_resource():
    inits = [asks(cpu=5, memory=1), asks(cpu=1, memory=7)]
    assert cost(containers=[asks(cpu=2, memory=9)], initContainers=inits) == {
        "cpu": 5000,
        "memory": 9,
    }


@pytest.mark.parametrize(
    ("inits", "memory"),
    [([sidecar(memory=2), asks(memory=10)], 12), ([asks(memory=10), sidecar(memory=2)], 10)],
)
def test_an_init_container_runs_beside_earlier_sidecars_only(inits, memory):
    assert cost(containers=[asks(memory=1)], initContainers=inits) == {"memory": memory}


def test_a_sidecar_runs_beside_the_containers():
    assert cost(containers=[asks(memory=5)], initContainers=[sidecar(memory=2)]) == {"memory": 7}


def test_in_a_template_a_limit_stands_in_for_a_missing_request():
    resources = {"requests": {"cpu": 1}, "limits": {"cpu": 8, "memory": 6}}
    assert cost(containers=[{"resources": resources}]) == {"cpu": 1000, "memory": 6}


def test_pod_level_resources_replace_the_sum():
    containers = [asks(cpu=1, gpu=1)]
    requested = {"requests": {"cpu": 3}}
    limited = {"limits": {"cpu": 3, "memory": 4}}
    assert cost(containers=containers, resources=requested) == {"cpu": 3000, "gpu": 1}
    assert cost(containers=containers, resources=limited) == {"cpu": 1000, "gpu": 1, "memory": 4}


@pytest.mark.parametrize(
    ("wanted", "allocated", "actual", "reason", "held"),
    [(9, 2, 2, "Deferred", 9), (9, 2, 2, "Infeasible", 2), (1, 1, 4, "", 4), (1, 6, 4, "", 6)],
)
def test_a_resized_container_holds_the_most_it_may_use(wanted, allocated, actual, reason, held):
    running = {**asks(memory=actual), "allocatedResources": {"memory": allocated}}
    pending = {"type": "PodResizePending", "status": "True", "reason": reason}
    status = {"containerStatuses": [running], "conditions": [pending]}
    assert cost(status, containers=[asks(memory=wanted)]) == {"memory": held}


def test_a_total_that_overflows_is_refused():
    with pytest.raises(QuantityError, match=r"memory.*overflows"):
        cost(containers=[asks(memory="5Ei"), asks(memory="5Ei")])
