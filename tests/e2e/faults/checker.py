"""What must hold of the stored objects: some of it always, and the rest once the faults stop."""

from collections import Counter

from tests.e2e.faults import layout
from tests.e2e.faults.state import (
    SUSPENDED,
    admission,
    is_active,
    is_charged,
    is_live,
    is_true,
    owner,
    plain_queue,
    size,
)

MOST_IN_A_CLUSTER_QUEUE = layout.NOMINAL_CPUS + layout.BORROWING_CPUS


def check_limits(state):
    _at_most(state.node_usage(), layout.NODE_CPUS, "a node is overfull")
    _at_most(state.queue_usage(), layout.QUEUE_CPUS, "a queue is over its maximum")
    usage = state.cluster_queue_usage()
    _at_most(usage, MOST_IN_A_CLUSTER_QUEUE, "a ClusterQueue is over its borrowing limit")
    assert usage.total() <= layout.COHORT_CPUS, f"the cohort is over its quota: {usage}"
    admitted = {owner(each): size(each) for each in state.workloads() if admission(each)}
    for name, count in Counter(owner(p) for p in state.bound_pods() if not plain_queue(p)).items():
        assert count <= admitted.get(name, 0), f"{name} has {count} pods, beyond its admission"


def check_change(earlier, item):
    if admission(item) and not admission(earlier):
        assert is_active(item), f"{owner(item)} was admitted while inactive"


def check_settled(state, plain_jobs, jobs, cluster_queues):
    """`plain_jobs` is what their users want. The other two are lists from the API server."""
    check_limits(state)
    for each in state.pods() + state.workloads():
        assert is_live(each), f"{each['metadata']['name']} is still being deleted:\n{each}"
    running = Counter(map(owner, state.bound_pods()))
    _check_plain_jobs(state, plain_jobs, running)
    jobs = {each["metadata"]["name"]: each for each in jobs}
    assert sorted(map(owner, state.workloads())) == sorted(jobs), "Jobs and Workloads do not pair"
    for each in state.workloads():
        _check_queued_job(jobs[owner(each)], each, running[owner(each)])
    policy = cluster_queues[0]["metadata"]["annotations"][layout.POLICY]
    _check_waiting(state, plain_jobs, jobs, running, policy)
    usage = state.cluster_queue_usage()
    for each in cluster_queues:
        (flavor,) = each.get("status", {}).get("flavorsUsage") or [{"resources": []}]
        shown = [one["total"] for one in flavor["resources"] if one["name"] == "cpu"]
        name = each["metadata"]["name"]
        assert shown == [str(usage[name])], f"the status of {name} shows {shown}, not {usage[name]}"


def _check_plain_jobs(state, wanted, running):
    present = Counter(owner(each) for each in state.pods() if plain_queue(each))
    assert present == {name: job.size for name, job in wanted.items()}, "pods are yet to be made"
    for name, job in wanted.items():
        assert running[name] in (0, job.size), f"half of {name} runs: {running[name]}, {job}"


def _check_queued_job(job, workload, running):
    name, needed = owner(workload), size(workload)
    assert not is_true(workload, "Finished"), f"{name} is yet to be deleted"
    assert needed, f"{name} is yet to complete"
    assert job["spec"]["suspend"] != bool(admission(workload)), f"{name} defies its Workload"
    if admission(workload):
        stays = _is_wanted(job, workload) and not is_true(workload, "Evicted")
        assert stays, f"{name} should have stopped"
        assert running == needed, f"{name} is admitted, and runs {running} of {needed} pods"


def _is_wanted(job, workload):
    return is_active(workload) and SUSPENDED not in job["metadata"].get("annotations", {})


def _check_waiting(state, plain_jobs, jobs, running, policy):
    """What has quota and room must run, unless one that lacks room may have reserved that room."""
    has_room, usage = {}, state.queue_usage()
    for name, job in plain_jobs.items():
        if not running[name] and job.size <= layout.QUEUE_CPUS - usage[job.queue]:
            has_room[name] = job.size <= _free(state, layout.PLAIN_NODES)
    for each in state.workloads():
        if not admission(each) and _is_wanted(jobs[owner(each)], each) and _has_quota(state, each):
            has_room[owner(each)] = size(each) <= _free(state, layout.NODES)
    if policy == layout.BEST_EFFORT or all(has_room.values()):
        assert not any(has_room.values()), f"some wait that have quota and room: {has_room}"


def _has_quota(state, workload):
    """In unused quota; or within its own, which it may take from borrowers and lower priorities."""
    queue, needed, usage = (
        workload["spec"]["queueName"],
        size(workload),
        state.cluster_queue_usage(),
    )
    unused = min(layout.COHORT_CPUS - usage.total(), MOST_IN_A_CLUSTER_QUEUE - usage[queue])
    staying = sum(
        size(each)
        for each in filter(is_charged, state.workloads())
        if each["spec"]["queueName"] == queue
        and each["spec"]["priority"] >= workload["spec"]["priority"]
    )
    return needed <= max(unused, layout.NOMINAL_CPUS - staying)


def _free(state, nodes):
    usage = state.node_usage()
    return sum(layout.NODE_CPUS - usage[name] for name in nodes)


def _at_most(usage, limit, problem):
    assert max(usage.values(), default=0) <= limit, f"{problem}: {usage}"
