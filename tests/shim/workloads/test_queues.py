import pytest

from moorage_api.v1 import workloads_pb2 as pb
from moorage_cli.cluster.objects import cluster_queue, local_queue
from moorage_shim.workloads.api.queues import ClusterQueue, Cohort, Flavor, LocalQueue
from moorage_shim.workloads.fair_sharing import local_queue_message
from moorage_shim.workloads.queue_messages import cluster_queue_message
from moorage_shim.workloads.queue_status import (
    Tallies,
    cluster_queue_status,
    local_queue_status,
    share_of,
)
from moorage_shim.workloads.view import View
from tests.shim.workloads.builders import NOW, admitted, conditions, decoded, state, workload


def view(quota=1, flavor=None, cohorts=None, **spec):
    queue = cluster_queue("cq", {"cpu": quota}, flavor="spot", **spec)
    return View(
        flavors={"spot": decoded(Flavor, {"spec": flavor or {}})},
        cluster_queues={"cq": decoded(ClusterQueue, queue)},
        local_queues={"team/q": decoded(LocalQueue, local_queue("q", "cq", "team"))},
        cohorts={
            name: decoded(Cohort, {"metadata": {"name": name}, "spec": cohort})
            for name, cohort in (cohorts or {}).items()
        },
    )


def status_of(seen, *workloads, usage=None):
    tallies = Tallies()
    for index, item in enumerate(workloads):
        tallies.put(str(index), share_of(item, seen))
    return cluster_queue_status(seen.cluster_queues["cq"], tallies.of("cq"), usage, seen, NOW)


def test_only_active_unfinished_workloads_count():
    status = status_of(
        view(cohortName="all"),
        workload(),
        workload(active=False),
        workload(status={"conditions": conditions(Suspended="True/SuspendedByUser")}),
        workload(status=admitted()),
        workload(status=admitted({"reclaimablePods": [{"name": "main", "count": 1}]})),
        workload(status=admitted(Evicted="True/Deactivated"), active=False),
        workload(status=admitted(Finished="True/Succeeded")),
    )
    assert (status.pending_workloads, status.admitted_workloads) == (1, 2)
    assert status.flavors_usage == ()  # Only the core knows.


def test_usage_and_share_are_the_cores_figures():
    cpu = pb.ResourceUsage(flavor="spot", resource="cpu", reserved=5000, admitted=3000)
    usage = pb.QueueUsage(resources=[cpu], weighted_share=7)
    status = status_of(view(cohortName="all"), usage=usage)
    shown = [each[0].resources[0] for each in (status.flavors_reservation, status.flavors_usage)]
    assert [(each.total, each.borrowed) for each in shown] == [("5", "4"), ("3", "2")]
    assert status.fair_sharing == {"weightedShare": 7}


def test_past_usage_goes_through_the_status_and_back_to_the_core():
    seen, past = view(), pb.PastUsage(consumed={"cpu": 0.000042, "memory": 3e12}, time=1e9)
    queue = seen.local_queues["team/q"]
    queue.status = local_queue_status(queue, Tallies().of(""), pb.QueueUsage(past=past), seen, NOW)
    stored = queue.status.fair_sharing["admissionFairSharingStatus"]
    assert stored["consumedResources"] == {"cpu": "42u", "memory": "3T"}
    assert local_queue_message(queue).past == past
    stored["consumedResources"] = {"cpu": ["odd"]}
    assert not local_queue_message(queue).HasField("past")


def test_totals_return_to_nothing():
    tallies, seen = Tallies(), view()
    tallies.put("w", share_of(workload(), seen))
    assert tallies.put("w", share_of(workload(status=admitted()), seen)) == {"cq", "team/q"}
    assert tallies.put("w", share_of(workload(status=admitted()), seen)) == set()
    tallies.put("w", None)
    assert not tallies.of("cq")


def test_a_crd_that_prunes_the_old_spelling_causes_no_further_write():
    seen = view()
    queue = seen.local_queues["team/q"]
    queue.status = local_queue_status(queue, Tallies().of(""), pb.QueueUsage(), seen, NOW)
    assert queue.status.local_usage_v1beta1 == queue.status.flavors_usage
    queue.status.local_usage_v1beta1 = ()
    assert (
        local_queue_status(queue, Tallies().of(""), pb.QueueUsage(), seen, NOW + 1) == queue.status
    )


@pytest.mark.parametrize(
    ("given", "active", "reported"),
    [
        ({"fairSharing": {"weight": "500m"}}, "True/Ready", ""),
        ({"fairSharing": {"weight": -2}}, "True/Ready", "the weight -2"),
        ({"flavor": {"topologyName": "racks"}}, "False/TopologyNotFound", ""),
        ({"admissionChecks": ["x"]}, "False/AdmissionCheckNotFound", ""),
        (
            {"cohort": "a", "cohorts": {"a": {"fairSharing": {"weight": "99E"}}}},
            "True/Ready",
            "cohort a",
        ),
        (
            {"cohort": "a", "cohorts": {"a": {"parentName": "b"}, "b": {"parentName": "a"}}},
            "False/CohortCycle",
            "",
        ),
        ({"quota": "-1"}, "False/Misconfigured", ""),
        ({"quota": "99Ei"}, "False/Misconfigured", ""),
    ],
)
def test_what_a_queue_cannot_honour_shows_in_its_status(given, active, reported):
    status = status_of(view(**given))
    assert state(status, "Active") == active
    assert reported in status.get("Supported").message if reported else not status.get("Supported")


@pytest.mark.parametrize("place", ["annotations", "labels"])
@pytest.mark.parametrize(
    ("policy", "best_effort", "active"),
    [
        ("best-effort", True, "True/Ready"),
        ("backfill", False, "True/Ready"),
        ("besteffort", False, "False/Misconfigured"),
    ],
)
def test_a_queue_can_turn_reservations_off(place, policy, best_effort, active):
    seen = view()
    queue = seen.cluster_queues["cq"]
    setattr(queue.metadata, place, {"moorage.io/policy": policy})
    assert cluster_queue_message(queue, held=False).best_effort == best_effort
    assert state(status_of(seen), "Active") == active


def test_both_api_versions_mean_the_same_to_the_core():
    def message(**spec):
        return cluster_queue_message(view(**spec).cluster_queues["cq"], held=False)

    old = message(
        cohort="all", flavorFungibility={"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"}
    )
    assert old == message(cohortName="all", flavorFungibility={"whenCanPreempt": "MayStopSearch"})
    assert (old.cohort, old.preempt_before_next_flavor) == ("all", True)


@pytest.mark.parametrize(
    ("strategy", "active"),
    [("BestEffortFIFO", "True/Ready"), ("StrictFIFO", "False/Misconfigured")],
)
def test_a_balanced_queue_cannot_be_strict(strategy, active):
    seen = view(queueingStrategy=strategy)
    queue = seen.cluster_queues["cq"]
    queue.metadata.annotations["moorage.io/policy"] = "balanced"
    assert state(status_of(seen), "Active") == active
    assert cluster_queue_message(queue, held=False).balanced


@pytest.mark.parametrize(
    ("holder", "place", "key", "said"),
    [
        ("cq", "annotations", "paused", "on a ClusterQueue (set spec.stopPolicy)"),
        ("cq", "annotations", "runtime_cap", "(did you mean moorage.io/runtime-cap?)"),
        ("cq", "annotations", "budget-spent", "without the annotation moorage.io/budget-gpu-hours"),
        ("cq", "labels", "runtime-cap", "(make it an annotation)"),
        ("team/q", "annotations", "runtime-cap", "on a LocalQueue (annotate a ClusterQueue)"),
        ("all", "annotations", "budget-gpu-hours", "on a Cohort (annotate a ClusterQueue), as all"),
        ("cq", "annotations", "runtime-cap", None),
    ],
)
def test_a_key_with_no_effect_is_reported(holder, place, key, said):
    seen = view(cohortName="all", cohorts={"all": {}})
    item = (seen.cluster_queues | seen.local_queues | seen.cohorts)[holder]
    value = "idle" if key == "budget-spent" else "5"
    setattr(item.metadata, place, {f"moorage.io/{key}": value, "example.com/paused": "true"})
    status = status_of(seen)
    if isinstance(item, LocalQueue):
        status = local_queue_status(item, Tallies().of(holder), None, seen, NOW)
    assert state(status, "Active") == "True/Ready"
    assert said in status.false("Supported").message if said else not status.get("Supported")
