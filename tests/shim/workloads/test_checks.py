"""Admission checks in a Workload's status, and the ProvisioningRequest that one of them makes."""

from dataclasses import replace

import msgspec
import pytest

from moorage_shim.kube.meta import format_time
from moorage_shim.workloads import checks, templates
from moorage_shim.workloads.api.checks import (
    AdmissionCheck,
    ProvisioningConfigSpec,
    ProvisioningRequest,
)
from moorage_shim.workloads.api.queues import CheckRule, ClusterQueue, Flavor
from moorage_shim.workloads.api.workload import Admission
from moorage_shim.workloads.costing import Costing
from moorage_shim.workloads.facts import Facts
from moorage_shim.workloads.lifecycle import Verdicts, next_status
from moorage_shim.workloads.provisioning.order import Order
from moorage_shim.workloads.queue_health import cluster_queue_problem
from moorage_shim.workloads.view import Cause, View
from tests.shim.workloads.builders import NOW, admitted, conditions, decoded, job, state, workload
from tests.support import pod_spec

FLAVORS = {"spot": decoded(Flavor, {"spec": {"nodeLabels": {"pool": "spot"}}})}
FACTS = Facts(NOW, check_rules=(CheckRule("ok"), CheckRule("other", ("rented",))))
OFFER = Verdicts(admission=decoded(Admission, admitted()["admission"]))


def checking(check="Pending", *, states=None, spec=None, **fields):
    listed = {"admissionChecks": [{"name": "ok", "state": check} | fields]}
    status = admitted(listed, **{"Admitted": "False/UnsatisfiedAdmissionChecks"} | (states or {}))
    return workload(status=status, **spec or {})


def after(before, facts=FACTS, verdicts=None):
    return msgspec.structs.replace(
        before, status=next_status(before, facts, verdicts or Verdicts())
    )


def listed(status):
    return [(one.name, one.state, one.retry_count) for one in status.admission_checks]


def test_only_the_checks_of_the_assigned_flavors_are_awaited():
    status = after(workload(), verdicts=OFFER).status
    assert listed(status) == [("ok", "Pending", 0)]
    assert state(status, "Admitted") == "False/UnsatisfiedAdmissionChecks"
    assert state(after(checking("Ready")).status, "Admitted") == "True/Admitted"


def test_an_answer_from_before_the_reservation_does_not_count():
    early = workload(status={"admissionChecks": [{"name": "ok", "state": "Ready"}]})
    assert not after(early, verdicts=OFFER).status.true("Admitted")


def test_deleting_the_queue_skips_no_check():
    assert not after(checking(), Facts(NOW)).status.true("Admitted")


def test_an_evicted_workload_is_not_admitted_by_a_late_answer():
    late = checking("Ready", states={"Evicted": "True/Preempted"})
    assert not after(late, replace(FACTS, job=job(suspend=False))).status.true("Admitted")


def test_a_check_that_is_added_later_evicts_nobody():
    running = workload(status=admitted())
    assert after(running).status == running.status


def test_retry_gives_the_quota_back_at_once_and_queues_after_the_delay():
    waiting = after(checking("Retry", requeueAfterSeconds=60))
    assert state(waiting.status, "Evicted") == "True/AdmissionCheck"
    assert listed(waiting.status) == [("ok", "Pending", 1)]
    assert not waiting.status.reservation
    assert waiting.status.requeue_state.requeue_at == format_time(NOW + 60)
    assert state(after(waiting, replace(FACTS, now=NOW + 59)).status, "Requeued").startswith("F")
    due = after(waiting, replace(FACTS, now=NOW + 60)).status
    assert state(due, "Requeued") == "True/BackoffFinished"


def test_an_outside_owner_that_has_started_must_release_the_quota_itself():
    running = checking("Retry", states={"Admitted": "True/Admitted"})
    assert after(after(running)).status.reservation
    preempted = after(checking(), verdicts=Verdicts(preemption=Cause("InClusterQueue", "")))
    assert not preempted.status.reservation


def test_rejected_deactivates_and_forgets_the_retries():
    target = after(checking("Rejected", retryCount=2))
    assert state(target.status, "DeactivationTarget") == "True/AdmissionCheck"
    target.spec.active = False
    status = after(target).status
    assert state(status, "Evicted") == "True/DeactivatedDueToAdmissionCheck"
    assert listed(status) == [("ok", "Pending", 0)]


def test_updates_reach_the_template_and_the_core_and_go_with_the_eviction():
    update = {"name": "main", "labels": {"paid": "yes"}, "nodeSelector": {"lot": "7"}}
    ready, [part] = checking("Ready", podSetUpdates=[update]), job().parts()
    [assignment] = ready.status.admission.pod_set_assignments
    running = templates.injected(part, ready, assignment, FLAVORS)
    assert running["spec"]["nodeSelector"] == {"pool": "spot", "lot": "7"}
    assert running["metadata"]["labels"]["paid"] == "yes"
    [cost] = Costing(View()).of(ready)
    assert [label.key for label in cost.message.constraints.node_selector] == ["lot"]
    part = part._replace(template=running)
    for undone in (
        templates.restored(part, checking()),
        templates.without_additions(running, part, checking()),
    ):
        assert "labels" not in undone["metadata"]
        assert "nodeSelector" not in undone["spec"]


def test_an_update_that_contradicts_the_flavor_ends_the_workload():
    ready = checking("Ready", podSetUpdates=[{"name": "main", "nodeSelector": {"pool": "own"}}])
    clash = checks.clash(ready, FLAVORS)
    assert "node selector pool" in clash
    status = after(ready, replace(FACTS, clash=clash)).status
    assert (state(status, "Finished"), status.true("Admitted")) == ("True/FailedToStart", None)


@pytest.mark.parametrize(
    ("controller", "active", "reason"),
    [
        ("example.com/approval", "True", None),
        ("example.com/approval", "False", "AdmissionCheckInactive"),
        ("kueue.x-k8s.io/multikueue", "True", "Unsupported"),
    ],
)
def test_a_queue_admits_only_with_active_checks(controller, active, reason):
    status = {"conditions": conditions(Active=f"{active}/")}
    check = decoded(AdmissionCheck, {"spec": {"controllerName": controller}, "status": status})
    queue = decoded(ClusterQueue, {"spec": {"admissionChecks": ["ok"]}})
    problem = cluster_queue_problem(queue, View(checks={"ok": check}))
    assert (problem and problem.reason) == reason


def order_of(one, **config):
    spec = decoded(ProvisioningConfigSpec, {"provisioningClassName": "atomic"} | config)
    return Order(one, one.status.admission_checks[0], spec, View(flavors=FLAVORS))


def request_of(order, details=None, **states):
    status = {"conditions": conditions(**states), "provisioningClassDetails": details or {}}
    return decoded(ProvisioningRequest, order.request(order.groups()) | {"status": status})


@pytest.mark.parametrize(
    ("config", "counts"),
    [
        ({}, [1, 2, 3]),
        ({"managedResources": ["example.com/gpu"]}, [3]),
        ({"podSetMergePolicy": "IdenticalPodTemplates"}, [1, 2, 3]),
        ({"podSetMergePolicy": "IdenticalWorkloadSchedulingRequirements"}, [3, 3]),
    ],
)
def test_a_request_lists_the_managed_pod_sets_and_joins_like_ones(config, counts):
    gpu = {"containers": [{"name": "c", "resources": {"limits": {"example.com/gpu": 1}}}]}
    specs = {"a": pod_spec(), "b": pod_spec() | {"hostname": "b"}, "c": gpu}
    pod_sets = [
        {"name": name, "count": count, "template": {"spec": specs[name]}}
        for count, name in enumerate(specs, 1)
    ]
    one = checking(spec={"podSets": pod_sets})
    given = [{"name": name, "flavors": {"cpu": "spot"}} for name in specs]
    one.status.admission = decoded(Admission, {"podSetAssignments": given})
    order = order_of(one, **config)
    assert [each["count"] for each in order.request(order.groups())["spec"]["podSets"]] == counts


@pytest.mark.parametrize(
    ("given", "retries", "is_admitted", "expected"),
    [
        ("Failed", 0, False, ("Retry", 60)),
        ("BookingExpired", 2, False, ("Retry", 240)),
        ("Failed", 3, False, ("Rejected", 0)),
        ("BookingExpired", 0, True, ("Ready", 0)),
        ("CapacityRevoked", 0, True, ("Rejected", 0)),
    ],
)
def test_the_autoscalers_answer_becomes_the_checks_state(given, retries, is_admitted, expected):
    states = {"Admitted": "True/Admitted"} if is_admitted else {}
    order = order_of(checking("Ready" if states else "Pending", retryCount=retries, states=states))
    outcome = order.outcome(request_of(order, **{given: "True/", "Provisioned": "True/"}), NOW)
    assert (outcome.state, outcome.requeue_after_seconds) == expected


def test_details_of_the_class_become_node_selectors():
    wanted = [{"key": key, "valueFromProvisioningClassDetail": key} for key in ("lot", "absent")]
    order = order_of(checking(), podSetUpdates={"nodeSelector": wanted})
    outcome = order.outcome(request_of(order, {"lot": "7"}, Provisioned="True/"), NOW)
    assert [one.node_selector for one in outcome.pod_set_updates] == [{"lot": "7"}]


def test_a_request_serves_only_its_own_reservation_and_config():
    order = order_of(checking())
    request, provisioned = request_of(order), request_of(order, Provisioned="True/")
    assert order.is_served_by(request)
    changed = order_of(checking(), parameters={"tier": "gold"})
    assert (changed.is_served_by(request), changed.is_served_by(provisioned)) == (False, True)
    again = checking()
    again.status.admission.pod_set_assignments[0].count = 1
    assert not order_of(again).is_served_by(provisioned)
