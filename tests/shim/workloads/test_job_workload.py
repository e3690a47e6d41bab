import pytest

from moorage_shim.kube.meta import format_time
from moorage_shim.workloads import job_control, job_workload
from moorage_shim.workloads.api.queues import Flavor, PriorityClass
from moorage_shim.workloads.api.workload import Workload
from moorage_shim.workloads.facts import Facts, find_obstacle
from moorage_shim.workloads.run_limits import run_limit
from moorage_shim.workloads.view import View
from moorage_shim.workloads.workload_messages import workload_message
from tests.shim.workloads.builders import NOW, admitted, decoded, job, workload

SPOT = {"key": "spot", "operator": "Exists"}
VIEW = View(
    flavors={
        "spot": decoded(Flavor, {"spec": {"nodeLabels": {"pool": "spot"}, "tolerations": [SPOT]}})
    },
    priority_classes={
        "usual": PriorityClass(value=1, global_default=True),
        "high": PriorityClass(value=2),
    },
    workload_priority_classes={"top": PriorityClass(value=3)},
)
BY_LABEL = {"labels": {"kueue.x-k8s.io/priority-class": "top"}}


def workload_for(item, status=None):
    manifest = job_workload.create(item, VIEW, ()).body
    return decoded(Workload, manifest | {"status": status or {}})


def template_in(write):
    return next(step["value"] for step in write.body if step["path"] == "/spec/template")


@pytest.mark.parametrize(
    ("item", "priority"),
    [
        (job(), 1),
        (job(pod={"priorityClassName": "high"}), 2),
        (job(pod={"priorityClassName": "high"}, metadata=BY_LABEL), 3),
    ],
)
def test_priority_comes_from_the_label_then_the_template_then_the_default(item, priority):
    made = workload_for(item)
    assert made.spec.priority == priority
    assert job_workload.update(item, made, VIEW) is None


def test_a_workload_priority_class_passes_on_its_new_value_even_while_admitted():
    item = job(metadata=BY_LABEL)
    raised = View(workload_priority_classes={"top": PriorityClass(value=9)})
    assert (
        job_workload.update(item, workload_for(item, admitted()), raised).body["spec"]["priority"]
        == 9
    )


@pytest.mark.parametrize("status", [{}, admitted()])
def test_a_priority_that_was_edited_stays_until_its_class_changes(status):
    item = job(metadata=BY_LABEL)
    edited = workload_for(item, status)
    edited.spec.priority = 1
    assert job_workload.update(item, edited, VIEW) is None
    raised = View(workload_priority_classes={"top": PriorityClass(value=9)})
    change = job_workload.update(item, edited, raised).body
    assert change["spec"] == {"priority": 9}
    edited.metadata.annotations |= change["metadata"]["annotations"]
    assert job_workload.update(item, edited, raised) is None


def test_a_workload_that_kueue_stored_keeps_its_priority_and_follows_later_changes():
    item = job(metadata=BY_LABEL)
    old = workload_for(item)
    old.spec.priority, old.spec.priority_class_ref, old.metadata.annotations = 1, None, {}
    change = job_workload.update(item, old, VIEW).body
    assert change["spec"] == {}
    assert change["metadata"]["annotations"] == workload_for(item).metadata.annotations


def test_a_workload_repeats_no_key_that_kueues_schema_wants_once():
    env = [{"name": "A", "value": "1"}, {"name": "B"}, {"name": "A", "value": "2"}]
    ports = [{"containerPort": 1}, *({"containerPort": 1, "protocol": p} for p in ("TCP", "UDP"))]
    containers = [{"name": "main", "env": env, "ports": ports}]
    item = job(pod={"initContainers": containers, "imagePullSecrets": [{"name": "s"}] * 2})
    spec = job_workload.create(item, VIEW, ()).body["spec"]["podSets"][0]["template"]["spec"]
    assert spec["initContainers"] == [{"name": "main", "env": [env[2], env[1]], "ports": ports[1:]}]
    assert spec["imagePullSecrets"] == [{"name": "s"}]
    started = template_in(job_control.steer(item, workload_for(item, admitted()), VIEW))
    assert started["spec"]["initContainers"] == containers


def test_the_core_is_told_the_jobs_name_and_age():
    item = job(metadata={"creationTimestamp": format_time(NOW)})
    message = workload_message(workload_for(item), "cq", [], Facts(NOW, job=item))
    assert (message.owner_kind, message.owner_name, message.queue_time) == ("Job", "a", NOW)


@pytest.mark.parametrize("now", [job(suspend=False), job(parallelism=1)])
def test_a_job_that_runs_or_has_changed_is_not_offered_quota(now):
    assert find_obstacle(workload_for(job()), now, [], VIEW).reason == "PendingEvaluation"


def test_a_job_that_was_created_running_queues_once_suspended_and_starts_once_its_pods_are_gone():
    stopping = job(status={"startTime": format_time(NOW), "active": 1})
    assert find_obstacle(workload_for(job()), stopping, [], VIEW).reason != "PendingEvaluation"
    item = workload_for(job(), admitted())
    assert job_control.steer(job(status={"active": 1}), item, VIEW) is None
    assert job_control.steer(job(), item, VIEW)


def test_an_edit_of_a_waiting_job_reaches_its_workload():
    edited = job(pod={"nodeSelector": {"disk": "fast"}})
    [pod_set] = job_workload.update(edited, workload_for(job()), VIEW).body["spec"]["podSets"]
    assert pod_set["template"]["spec"]["nodeSelector"] == {"disk": "fast"}


def test_the_template_gains_the_flavor_on_admission_and_loses_exactly_that_on_eviction():
    item = job(pod={"nodeSelector": {"disk": "fast"}})
    running = template_in(job_control.steer(item, workload_for(item, admitted()), VIEW))
    assert running["spec"]["nodeSelector"] == {"disk": "fast", "pool": "spot"}
    assert running["spec"]["tolerations"] == [SPOT]
    assert running["metadata"]["labels"] == {
        "kueue.x-k8s.io/podset": "main",
        "kueue.x-k8s.io/local-queue-name": "q",
        "kueue.x-k8s.io/cluster-queue-name": "cq",
    }
    evicted = workload_for(item, admitted(Evicted="True/Preempted"))
    restored = template_in(job_control.steer(job(template=running), evicted, VIEW))
    assert restored == item.spec.template | {"metadata": {}}


@pytest.mark.parametrize("seconds", ["0", "soon", "99999999999"])
def test_a_bad_execution_time_label_is_named(seconds):
    item = job(metadata={"labels": {"kueue.x-k8s.io/max-exec-time-seconds": seconds}})
    with pytest.raises(job_workload.JobError, match="max-exec-time-seconds"):
        workload_for(item)


def test_the_tightest_run_time_limit_goes_to_the_core():
    annotated = {"annotations": {"moorage.io/max-runtime": "1m30s"}}
    assert run_limit(workload(), job(), 0) == 0
    assert run_limit(workload(), job(activeDeadlineSeconds=100), 0) == 100
    assert run_limit(workload(), job(activeDeadlineSeconds=100, metadata=annotated), 0) == 90
    spent = workload(
        maximumExecutionTimeSeconds=50, status={"accumulatedPastExecutionTimeSeconds": 20}
    )
    assert run_limit(spent, job(metadata=annotated), 0) == 30
