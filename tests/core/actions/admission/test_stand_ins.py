"""Which waiting jobs an autoscaler is shown."""

import pytest

from moorage_api.v1 import constraints_pb2, scheduler_pb2
from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.actions.stand_ins import TURN_SECONDS
from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec, Labels, PodSet, WaitReason
from moorage_core.model.decisions import StandIns
from tests.core.actions.admission.owner import Owner, pod_set
from tests.core.engine.rig import shape
from tests.core.placement.topology.racks import Racks


def showing(most=1000, **fields):
    rig = Owner(**fields)
    rig.send(cmd.SetScheduling(True, most))
    return rig


def jobs(rig, seconds=5):
    rig.wait(seconds)
    found = {}
    for each in rig.of(StandIns):
        found = {} if each.message.complete else found
        found |= {job.application: job for job in each.message.jobs}
    return {name: job for name, job in found.items() if job.pod_sets}


def shown(rig, seconds=5):
    return {name: sum(s.count for s in job.pod_sets) for name, job in jobs(rig, seconds).items()}


def limit(rig, cpu, scopes=(), **fields):
    left = {"cpu": cpu * 1000}
    quota = scheduler_pb2.NamespaceQuota(
        namespace="ns", name="rq", left=left, scopes=scopes, **fields
    )
    rig.send(cmd.PutNamespaceQuota(quota))


def gang(rig, name, count):
    members = PodSet("crew", count, shape(1), Labels.of("ns", {}))
    rig.app(name, gang=GangSpec(pod_sets=(members,)), created=rig.now)
    rig.ask(f"{name}-driver", name, pod_set="crew")
    rig.now += 1


@pytest.mark.parametrize("strict", [False, True])
def test_a_backlog_shows_only_what_fits_the_quota_together_beside_what_runs(strict):
    rig = showing()
    rig.queue("q", 8, strict_fifo=strict)
    for index in range(20):
        rig.submit(f"w{index}", count=4)
    assert shown(rig) == {"w0": 4, "w1": 4}
    rig.machine("n1", 4)
    assert shown(rig, 0) == {"w1": 4}
    assert shown(rig) == {"w1": 4}
    rig.machine("n2", 4)
    assert shown(rig) == {}
    assert rig.engine.next_deadline() > rig.now + 60


def test_a_job_that_goes_or_is_outranked_gives_its_place_up():
    rig = showing()
    rig.queue("q", 4)
    for name in "abc":
        rig.submit(name, count=4)
    assert shown(rig) == {"a": 4}
    rig.delete("a")
    assert shown(rig) == {"b": 4}
    rig.submit("urgent", count=3, priority=9)
    assert shown(rig) == {"urgent": 3}
    rig.edit("urgent", active=False)
    rig.queue("q", 4, held=True)
    assert shown(rig) == {}


def test_quota_that_others_take_later_is_not_shown_any_more():
    rig = showing(queues=[{"name": "q", "resources": {"max": {"vcore": 4}}}])
    rig.node("n", 1)
    gang(rig, "g", 4)
    assert shown(rig) == {"g": 3}
    rig.app("other")
    rig.ask("lone", "other")
    assert (shown(rig), rig.where("lone")) == ({}, "n")


def test_task_groups_show_their_absent_members_within_the_queues_limits():
    rig = showing(queues=[{"name": "q", "maxapplications": 2}])
    for name in "abc":
        gang(rig, name, 5)
    assert shown(rig) == {"a": 4, "b": 4}
    reasons = [rig.told(f"{name}-driver").reason for name in "abc"]
    assert reasons == [WaitReason.NO_NODE, WaitReason.NO_NODE, WaitReason.GANG]
    rig.send(cmd.RemoveApplication("a"))
    assert (shown(rig), rig.told("c-driver").reason) == ({"b": 4, "c": 4}, WaitReason.NO_NODE)


def test_a_cohort_is_shared_and_each_job_has_its_flavors_labels():
    rig = showing()
    rig.flavor("spot", node_labels={"pool": "spot"})
    for queue in "qr":
        rig.queue(queue, {"default": 2, "spot": 2}, cohort="all")
        for index in range(5):
            rig.submit(f"{queue}{index}", count=2, queue=queue)
    pools = {
        name: [label.value for label in job.pod_sets[0].constraints.node_selector]
        for name, job in jobs(rig).items()
    }
    assert pools == {"q0": [], "r0": [], "q1": ["spot"], "r1": ["spot"]}


def test_a_tenant_at_its_resource_quota_hides_no_other():
    rig = showing()
    rig.queue("q", 12)
    limit(rig, 5)
    for name in "abc":
        rig.submit(name, count=4)
    rig.stored["other"] = pb.Workload()
    rig.stored["other"].CopyFrom(rig.stored["c"])
    rig.edit("other", namespace="elsewhere", queue_time=rig.now + 1)
    assert shown(rig) == {"a": 4, "other": 4}
    rig.machine("n", 4)
    assert shown(rig) == {"other": 4}  # the room held for `a` counts, though no pod exists
    limit(rig, 5, removed=True)
    assert shown(rig) == {"b": 4, "c": 4}


def test_a_resource_quota_binds_only_within_its_scopes():
    rig = showing()
    rig.queue("q", 8)
    limit(rig, 0, [constraints_pb2.Requirement(key="PriorityClass", operator="Exists")])
    rig.submit("classed", sets=[pod_set(count=2, quota_scopes={"PriorityClass": "high"})])
    rig.submit("plain", count=2)
    assert shown(rig) == {"plain": 2}


def test_a_job_is_shown_whole_or_not_at_all_within_the_bound():
    rig = showing(most=5)
    rig.queue("q", 100)
    for name, count in (("a", 3), ("b", 3), ("c", 2)):
        rig.submit(name, count=count)
    assert shown(rig) == {"a": 3, "c": 2}


def test_a_job_that_may_shrink_shows_what_its_quota_allows():
    rig = showing()
    rig.queue("q", 3)
    rig.submit("a", sets=[pod_set(count=8, min_count=2)])
    assert shown(rig) == {"a": 3}


def test_a_job_that_no_node_is_bought_for_does_not_hide_the_rest_for_ever():
    rig = showing()
    rig.queue("q", 4)
    rig.submit("huge", cpu=4)
    rig.submit("small", count=2)
    assert shown(rig) == {"huge": 1}
    assert shown(rig, TURN_SECONDS + 5) == {"small": 2}
    assert shown(rig, TURN_SECONDS + 5) == {"huge": 1}


def test_a_client_that_has_not_asked_hears_nothing_and_costs_no_timer(bare):
    bare.queue("q", 4)
    bare.start("a")
    assert (shown(bare), bare.of(StandIns), bare.engine.next_deadline()) == ({}, [], None)


def test_the_stand_ins_of_a_job_that_needs_one_rack_are_affine_to_one_another():
    rig = Racks()
    rig.send(cmd.SetScheduling(True, 1000))
    rig.job("j", 4, required="rack")
    [shown] = jobs(rig)["j"].pod_sets
    [term] = shown.constraints.pod_affinity
    [selects] = term.selector.requirements
    assert (term.topology_key, list(selects.values)) == ("rack", [shown.labels[selects.key]])
