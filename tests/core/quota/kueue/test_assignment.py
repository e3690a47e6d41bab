import pytest

from moorage_api.v1 import constraints_pb2 as fit
from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.quota.kueue.assignment import FlavorAssigner, Mode, blocker_of
from moorage_core.quota.kueue.queues import ClusterQueues
from moorage_core.quota.kueue.tree import Quota
from tests.core.quota.kueue.build import ANY, LOWER, newcomer, node, run, transaction

FLAVORS = {name: pb.Flavor(name=name) for name in ("one", "two", "three", "default")}


def assign(queue, *requests, flavors=FLAVORS, skipped=(), **fields):
    pod_sets = [
        pb.WorkloadPodSet(name=f"set{index}", count=1, requests=each, **fields)
        for index, each in enumerate(requests)
    ]
    tx = transaction()
    queues = ClusterQueues(tx.cluster)
    queues.flavors = flavors
    assigner = FlavorAssigner(tx, newcomer(queue, priority=9), queues)
    return assigner.assign(pod_sets, [1] * len(pod_sets), skipped)


def chosen(assignment):
    return [pod_set.flavors["cpu"] for pod_set in assignment.pod_sets], assignment.mode


def test_a_later_pod_set_sees_what_the_earlier_ones_took():
    queue = node("a", {"one": 3, "two": 3})
    assert chosen(assign(queue, {"cpu": 2}, {"cpu": 2})) == (["one", "two"], Mode.FIT)


def test_a_skipped_flavor_gives_way_to_the_next():
    queue = node("a", {"one": 3, "two": 3})
    assert chosen(assign(queue, {"cpu": 2}, skipped={("set0", "one")})) == (["two"], Mode.FIT)


@pytest.mark.parametrize(("try_next", "expected"), [(False, "one"), (True, "two")])
def test_when_can_borrow(try_next, expected):
    queue = node("a", {"one": 1, "two": 3}, try_next_flavor_before_borrowing=try_next)
    node("all", {"one": 5}, queue)
    assert chosen(assign(queue, {"cpu": 2})) == ([expected], Mode.FIT)


@pytest.mark.parametrize(
    ("stop", "expected"), [(False, (["two"], Mode.FIT)), (True, (["one"], Mode.PREEMPT))]
)
def test_when_can_preempt(stop, expected):
    queue = node(
        "a", {"one": 2, "two": 2}, within_cluster_queue=LOWER, preempt_before_next_flavor=stop
    )
    run(queue, "low", 2, flavor="one")
    assert chosen(assign(queue, {"cpu": 2})) == expected


@pytest.mark.parametrize(
    ("preference", "expected"),
    [
        (pb.FLAVOR_PREFERENCE_BORROWING_OVER_PREEMPTION, (["two"], Mode.FIT)),
        (pb.FLAVOR_PREFERENCE_PREEMPTION_OVER_BORROWING, (["one"], Mode.PREEMPT)),
    ],
)
def test_the_preference_settles_borrowing_against_preemption(preference, expected):
    queue = node(
        "a",
        {"one": 2, "two": 0},
        within_cluster_queue=LOWER,
        try_next_flavor_before_borrowing=True,
        flavor_preference=preference,
    )
    node("all", {"two": 5}, queue)
    run(queue, "low", 2, flavor="one")
    assert chosen(assign(queue, {"cpu": 2})) == expected


def test_reclaiming_beats_preempting_at_home_which_beats_a_flavor_with_no_victims():
    quota = {"one": 2, "two": 2, "three": 2}
    queue = node("a", quota, within_cluster_queue=LOWER, reclaim_within_cohort=ANY)
    guest = node("guest", {"three": 0})
    node("all", None, queue, guest)
    run(queue, "high", 2, priority=99, flavor="one")
    run(queue, "low", 2, flavor="two")
    run(guest, "borrower", 2, flavor="three")
    assert chosen(assign(queue, {"cpu": 2})) == (["three"], Mode.RECLAIM)


def test_a_resource_that_the_queue_does_not_cover_blocks_unless_none_is_asked_for():
    queue = node("a", 4)
    assert assign(queue, {"cpu": 1, "memory": 0}).mode is Mode.FIT
    refused = assign(queue, {"cpu": 1, "memory": 1})
    assert refused.mode is Mode.NO_FIT
    assert "no quota for memory" in refused.shortages[0].message


def test_pods_are_counted_when_the_queue_covers_them():
    queue = node("a", 4)
    queue.groups = (queue.groups[0]._replace(resources=("cpu", "pods")),)
    queue.quotas["pods@default"] = Quota(1)
    queue.total_up()
    assert assign(queue, {"cpu": 1}).usage == {"cpu@default": 1, "pods@default": 1}
    assert assign(queue, {"cpu": 1}, {"cpu": 1}).mode is Mode.NO_FIT


def test_the_reason_is_that_of_the_most_hopeful_flavor():
    queue = node("a", {"one": 1, "two": 4})
    run(queue, "w", 4, flavor="two")
    assert blocker_of(assign(queue, {"cpu": 2}), newcomer(queue)).reason.name == "QUOTA"
    assert blocker_of(assign(queue, {"cpu": 5}), newcomer(queue)).reason.name == "EXCEEDS_MAX_QUOTA"


def affinity(*terms):
    return {
        "node_affinity": fit.NodeSelector(
            terms=[
                fit.NodeTerm(labels=[fit.Requirement(key=key, operator=op, values=[value])])
                for key, op, value in terms
            ]
        )
    }


@pytest.mark.parametrize(
    ("constraints", "expected"),
    [
        ({"node_selector": [fit.Label(key="pool", value="two")]}, "two"),
        ({"node_selector": [fit.Label(key="disk", value="fast")]}, "one"),
        (affinity(("pool", "NotIn", "one")), "two"),
        (affinity(("pool", "In", "two"), ("disk", "In", "fast")), "one"),
    ],
)
def test_only_a_flavors_own_label_keys_can_contradict_the_pod(constraints, expected):
    flavors = {name: pb.Flavor(name=name, node_labels={"pool": name}) for name in ("one", "two")}
    queue = node("a", {"one": 4, "two": 4})
    assignment = assign(queue, {"cpu": 1}, flavors=flavors, constraints=constraints)
    assert chosen(assignment) == ([expected], Mode.FIT)


@pytest.mark.parametrize(
    ("effect", "by_pod", "by_flavor", "expected"),
    [
        ("NoSchedule", 0, 0, "two"),
        ("NoExecute", 1, 0, "one"),
        ("NoSchedule", 0, 1, "one"),
        ("PreferNoSchedule", 0, 0, "one"),
    ],
)
def test_a_flavors_taints_must_be_tolerated(effect, by_pod, by_flavor, expected):
    toleration = [fit.Toleration(key="spot", operator="Exists")]
    spot = pb.Flavor(
        name="one",
        node_taints=[fit.Taint(key="spot", effect=effect)],
        tolerations=toleration * by_flavor,
    )
    assignment = assign(
        node("a", {"one": 4, "two": 4}),
        {"cpu": 1},
        flavors=FLAVORS | {"one": spot},
        constraints={"tolerations": toleration * by_pod},
    )
    assert chosen(assignment) == ([expected], Mode.FIT)
