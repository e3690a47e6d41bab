"""No label, annotation or template makes its reader fail, or hides what a Workload holds."""

import random
from unittest.mock import Mock

import msgspec
import pytest

from moorage_cli.cluster import objects
from moorage_shim.translate import constraints, yunikorn
from moorage_shim.workloads import facts, job_workload, queue_messages, queue_status, steps
from moorage_shim.workloads.api import names
from moorage_shim.workloads.api.queues import ClusterQueue, Flavor, LocalQueue
from moorage_shim.workloads.controller import WorkloadController
from moorage_shim.workloads.costing import Costing
from moorage_shim.workloads.kinds import job as job_kind
from moorage_shim.workloads.kinds import jobset, spark
from moorage_shim.workloads.lifecycle import Verdicts
from moorage_shim.workloads.members import Members
from moorage_shim.workloads.settings import Readiness, Settings
from moorage_shim.workloads.view import View
from moorage_shim.workloads.workload_messages import workload_message
from tests.shim.workloads.builders import NOW, admitted, decoded, host, job, pod, workload

# Found in the modules, so that a new key is tried without being listed here.
KEYS = sorted(
    {
        value
        for module in (names, job_kind, jobset, spark, facts, constraints, yunikorn)
        for value in vars(module).values()
        if isinstance(value, str) and "/" in value and " " not in value and value[0] != "/"
    }
    | set(spark.NAME_LABELS.values())
)
PIECES = ["", " ", "0", "1", "-1", "1.5", "1e999", "nan", "inf", "h", "s", ".", "²", "٣", "\0", "é"]
PIECES += ["true", "null", '"\\ud800"', '{"user":', '{"x":', "}", "9" * 5000, "1h" * 3000]
PIECES += ["[" * 2000 + "]" * 2000, '{"x":' + "[" * 2000 + "]" * 2000 + "}"]
VALUES = [None, True, -1, 0, 2**31, 2**70, 1.5, "", "x", "1e999", [], {}, [None], {"x": {}}]
TERM = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"a": "b"}}}
TEMPLATE = {
    "metadata": {"labels": {"a": "b"}, "annotations": {"a": "b"}},
    "spec": objects.pod_spec(
        initContainers=[{"name": "a", "restartPolicy": "Always", "ports": [{"hostPort": 1}]}],
        tolerations=[{"key": "a", "operator": "Exists"}],
        nodeSelector={"a": "b"},
        overhead={"cpu": "1"},
        topologySpreadConstraints=[TERM | {"maxSkew": 1, "minDomains": 1}],
        volumes=[{"name": "a", "persistentVolumeClaim": {"claimName": "a"}}],
        affinity={
            "podAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [
                    {"weight": 1, "podAffinityTerm": TERM}
                ]
            }
        },
    ),
}


def odd_metadata(rng):
    def strings():
        keys = rng.sample(KEYS, rng.randint(0, 8))
        return {key: "".join(rng.choices(PIECES, k=rng.randint(1, 2))) for key in keys}

    labels = {key: value[:63] for key, value in strings().items()}
    return {"labels": labels, "annotations": strings()}


def damaged(value, rng):
    """With one value, somewhere inside it, replaced."""
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.05:
        return rng.choice(VALUES)
    result = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    result[key] = damaged(value[key], rng)
    return result


def view_of(metadata=None):
    queue = objects.cluster_queue("cq", {"cpu": 4}, flavor="spot")
    queue["metadata"] |= metadata or {}
    return View(
        flavors={"spot": Flavor()},
        cluster_queues={"cq": decoded(ClusterQueue, queue)},
        local_queues={"team/q": decoded(LocalQueue, objects.local_queue("q", "cq", "team"))},
    )


def read(item, owner, view):
    """All that a pass reads, without the reconciler's own guard around it."""
    costs = Costing(view).of(item)
    known = facts.Facts(
        NOW,
        Readiness(),
        owner,
        suspended=facts.is_marked(item, owner),
        obstacle=facts.find_obstacle(item, owner, costs, view),
        unsupported=facts.find_unsupported(item, owner),
    )
    message = workload_message(item, "cq", costs, known)
    assert message.HasField("admission") == bool(item.status.admission)
    assert 0 <= message.max_runtime < float("inf")
    msgspec.json.encode(steps.next_write(item, known, Verdicts(), view))


def test_any_labels_and_annotations_can_be_read():
    rng = random.Random(1)
    for _ in range(600):
        view = view_of(odd_metadata(rng))
        template = TEMPLATE | {"metadata": odd_metadata(rng)}
        owner = job(metadata=odd_metadata(rng), template=template)
        pod_sets = [{"count": 2, "template": template}]
        status = rng.choice([{}, admitted()])
        item = workload(metadata=odd_metadata(rng), podSets=pod_sets, status=status)
        members, member = Members(Costing(view).charges), pod(**odd_metadata(rng))
        members.on_workload(None, item)
        members.on_pod(None, member)
        members.member_of(member)
        queue = view.cluster_queues["cq"]
        queue_messages.cluster_queue_message(queue, held=False)
        queue_status.cluster_queue_status(queue, queue_status.Tally(), None, view, NOW)
        read(item, None, view)
        try:
            read(item, owner, view)
            job_workload.create(owner, view, ())
        except job_workload.JobError as error:
            assert error.reason in ("InvalidLabel", "WorkloadPriorityClassNotFound")


def test_any_template_can_be_read():
    rng = random.Random(1)
    for _ in range(3000):
        template = TEMPLATE | {(part := rng.choice(["metadata", "spec", "spec"])): None}
        template[part] = damaged(TEMPLATE[part], rng)
        read(workload(podSets=[{"template": template}], status=admitted()), None, view_of())


@pytest.mark.parametrize("time", ["0000-01-01T00:00:00Z", "2027-01-01t00:00:00z"])
def test_any_time_that_a_schema_lets_through_can_be_read(time):
    status = admitted({"requeueState": {"requeueAt": time}}, Evicted="True/PodsReadyTimeout")
    for one in status["conditions"]:
        one["lastTransitionTime"] = time
    read(workload(status=status), None, view_of())


async def test_a_workload_that_cannot_be_read_after_all_is_still_charged(monkeypatch):
    monkeypatch.setattr(Costing, "of", Mock(side_effect=OverflowError))
    controller = WorkloadController(host(Mock(), Mock()), Settings())
    controller._listed.set()
    controller._workloads.objects["team/w"] = workload(status=admitted())
    put = controller.snapshot()[-1].put_workload
    assert (put.admission.cluster_queue, put.pod_sets[0].count, put.active) == ("cq", 2, True)
    assert "OverflowError" in put.blocked
