"""Pods, gangs and Workloads are treated alike where they meet."""

import pytest

from moorage_api.v1 import constraints_pb2 as fit
from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec, WaitReason
from moorage_core.model.decisions import ApplicationChanged
from tests.core.actions.admission.owner import LOWER, Owner, groups, pod_set
from tests.core.actions.preemption.teams import DELAY, Teams, about, queue, role, selecting
from tests.core.actions.preemption.test_choice_of_victims import budget
from tests.core.engine.rig import Rig, queue_file
from tests.core.query.reading import Read

GPU = "nvidia.com/gpu"


class Both(Read, Owner):
    def __init__(self, *nodes, **fields):
        super().__init__(**fields)
        for number, cpu in enumerate(nodes):
            self.machine(f"n{number}", cpu, labels={"host": f"n{number}"})

    def run(self, name, cpu=1, count=1, **fields):
        self.start(name, cpu, count, **fields)
        keys = self.pods(name, count, cpu, labels=role(name))
        self.settle()
        return keys


def test_a_gang_that_must_share_a_rack_preempts_in_the_rack_that_can_hold_it():
    rig = Teams(queue("lab", by_priority="true"), nodes=())
    for name, rack in (("a", "east"), ("b", "west"), ("c", "west")):
        rig.node(name, 2, labels={"host": rack})
        rig.run("lab", 1, 2, node=name, name=f"on-{name}")
    rig.app("gang", "root.lab", gang=GangSpec(min_members=3))
    rig.want(
        "gang", 3, priority=100, labels=role("ring"), constraints=about("pod_affinity", "ring")
    )
    assert rig.play() == ["on-b-0", "on-c-0"]
    assert rig.running("gang") == 3


def test_an_estimate_obeys_anti_affinity():
    rig = Both(4, 4)
    rig.queue("q", 99)
    rig.app("old")
    for node, limit in (("n0", 100), ("n1", 1000)):
        rig.ask(node, "old", 4, node=node, max_runtime=limit)
    began = rig.now
    apart = fit.PodTerm(topology_key="host", selector=selecting("w"), namespaces=["ns"])
    rules = fit.Constraints(pod_anti_affinity=[apart])
    rig.start("w", sets=[pod_set(count=2, constraints=rules, labels={"role": "w"})])
    assert rig.explain("w").estimated_start.time == began + 1000


@pytest.mark.parametrize(
    ("quota", "best_effort", "admitted"), [(99, False, []), (4, False, []), (99, True, ["long"])]
)
def test_a_large_workload_reserves_and_only_short_ones_pass(quota, best_effort, admitted):
    rig = Both(2, 2)
    rig.queue("q", quota, best_effort=best_effort)
    rig.start("early", 2, max_runtime=100)
    rig.start("large", 2, 2, max_runtime=100)
    rig.start("long", max_runtime=200)
    rig.start("short", max_runtime=50)
    assert rig.admitted() == {"early", "short", *admitted}


@pytest.mark.parametrize(("nodes", "limit"), [((9,), 100), ((2, 2), 0)], ids=["room", "no date"])
def test_a_workload_that_lacks_quota_keeps_kueues_order_unless_a_date_frees_both(nodes, limit):
    rig = Both(*nodes)
    rig.queue("q", 4)
    rig.start("early", 2, max_runtime=limit)
    rig.start("large", 2, 2)
    rig.start("small")
    assert rig.admitted() == {"early", "small"}


def test_a_pod_of_higher_priority_goes_before_a_workload_of_the_same_batch():
    rig = Both()
    rig.queue("q", 9)
    rig.submit("batch", 4)
    rig.app("urgent")
    rig.ask("urgent", "urgent", 4, priority=1_000_000)
    rig.machine("last", 4)
    rig.settle()
    assert (rig.where("urgent"), rig.admitted()) == ("last", set())


@pytest.mark.parametrize(("nominal", "victims"), [(0, ["w"]), (4, [])])
def test_a_queue_reclaims_its_guarantee_from_a_workload_that_borrows(nominal, victims):
    rig = Both(4, queues=[queue("q", 4)])
    rig.cohort("all", 4)
    rig.queue("q", nominal, cohort="all")
    rig.run("w", 2, 2)
    rig.app("owed")
    rig.ask("owed", "owed", may_preempt=True)
    rig.wait(DELAY + 1)
    assert (rig.preempted(), rig.evicted()) == (victims, [])


def test_a_disruption_budget_steers_the_choice_among_workloads():
    rig = Both(9)
    rig.queue("q", 2, within_cluster_queue=LOWER)
    rig.run("older")
    rig.run("newer")
    rig.send(budget("newer", 0))
    rig.start("high", priority=9)
    assert rig.preempted() == ["older"]


def test_a_daemons_pod_evicts_a_workload_whole_and_tells_it():
    rig = Both(2, 2)
    rig.queue("q", 9)
    pods = rig.run("train", 2, 2)
    rig.app("agent")
    rig.ask("agent", "agent", required_node="n0", may_preempt=True)
    rig.settle()
    [news] = rig.heard("preempted")
    assert (news.preempted.cause, rig.evicted()) == (pb.PREEMPTION_CAUSE_NODE_REQUIRED, [])
    rig.release(*pods, replace=True)
    rig.pods("train", 2, 2, name="again")
    rig.settle()
    assert (rig.where("agent"), rig.running("train")) == ("n0", 0)


def test_a_workload_that_overstays_in_reserved_room_is_evicted_whole():
    rig = Both(2, 2)
    rig.queue("q", 99)
    rig.start("early", 2, max_runtime=100)
    rig.start("large", 2, 2)
    rig.run("liar", 1, 2, max_runtime=10)
    rig.wait(100)
    [news] = rig.heard("preempted")
    assert (news.application, news.preempted.cause) == ("liar", pb.PREEMPTION_CAUSE_ROOM_DUE)


def test_a_workload_that_lacks_quota_in_one_resource_and_room_in_another_evicts_for_both():
    rig = Both()
    rig.node("n", {"cpu": 4000, GPU: 8, "pods": 9})
    gpus = [pb.FlavorQuota(flavor="default", resources=[{"resource": GPU, "nominal": 1}])]
    both = [*groups(99), pb.ResourceGroup(covered_resources=[GPU], flavors=gpus)]
    spec = pb.ClusterQueue(name="q", resource_groups=both, within_cluster_queue=LOWER)
    rig.put_object("q", put_cluster_queue=spec)
    rig.start("has-the-gpu", {GPU: 1})
    rig.start("has-the-cpu", 4)
    rig.start("high", {"cpu": 4000, GPU: 1}, priority=9)
    assert sorted(rig.preempted()) == ["has-the-cpu", "has-the-gpu"]


def test_a_nomination_keeps_out_the_pods_that_its_anti_affinity_objects_to():
    rig = Teams()
    rig.run("hog", 1, labels=role("noisy"))
    rig.run("hog", 1, name="other")
    rig.want("owed", constraints=about("pod_anti_affinity", "noisy"))
    rig.wait(DELAY)
    rig.asks("hog", 1, name="again", labels=role("noisy"))
    assert rig.play() == ["hog-0"]
    assert (rig.where("owed-0"), rig.where("again-0")) == ("n0", None)


def started_gang(minimum=4, cores=4):
    rig = Teams(nodes=(cores,))
    rig.app("g", "root.owed", gang=GangSpec(min_members=minimum))
    keys = rig.asks("g", minimum)
    rig.settle()
    return rig, keys


def test_a_gang_counts_its_finished_members_and_not_its_terminating_ones():
    rig, keys = started_gang()
    rig.release(keys[0], keys[1])
    rig.ask(keys[2], "g", node="n0", terminating=True)
    rig.ask("replacement", "g")
    rig.settle()
    assert rig.where("replacement") == "n0"
    rig.send(cmd.UpdateApplication("g", gang=GangSpec(min_members=6)))
    rig.asks("g", 2, name="more")
    rig.settle()
    assert rig.where("more-0") is rig.where("more-1") is None, "it grew by halves"


def test_a_gang_tries_its_younger_members_when_the_oldest_do_not_fit():
    rig = Teams()
    rig.app("g", "root.owed", gang=GangSpec(min_members=2))
    rig.ask("huge", "g", 99)
    rig.asks("g", 2)
    rig.settle()
    assert rig.running("g") == 2


def test_a_gang_whose_binds_are_refused_gives_its_room_back_and_then_starts_only_whole():
    rig, keys = started_gang(2, 2)
    rig.asks("hog", 1)
    for _ in range(29):
        for key in [key for key in keys if rig.where(key)]:
            rig.send(cmd.BindFailed(key, retry_after=2))
        rig.wait(1)
    assert (rig.where("hog-0"), rig.running("g")) == ("n0", 0)


def test_a_drained_members_replacement_reclaims_room_for_itself():
    rig, keys = started_gang(2, 2)
    rig.node("spare", 1)
    rig.run("hog", 1, node="spare")
    rig.send(cmd.UpdateNode("n0", unschedulable=True))
    rig.release(keys[0], replace=True)
    rig.want("g", name="replacement")
    assert (rig.play(), rig.where("replacement-0")) == (["hog-0"], "spare")


def test_applications_that_count_as_one_may_preempt_each_other_and_share_one_place():
    rig = Teams(queue("lab", by_priority="true") | {"maxapplications": 1}, nodes=(2,))
    for name in ("web", "api"):
        rig.app(name, "root.lab", counts_as="autogen")
    rig.asks("web", 2)
    rig.settle()
    rig.want("api", priority=9)
    assert (rig.play(), rig.running("api")) == (["web-1"], 1)


def test_explain_names_the_cohort_a_stopped_queue_and_what_the_client_keeps_back():
    rig = Both(99)
    for name in ("q", "other"):
        rig.queue(name, 2, cohort="all")
    rig.start("borrower", 4, queue="other")
    rig.start("w")
    assert rig.explain("w").shortfalls[0].queue == "root.cohort=all"
    rig.queue("other", 2, cohort="all", held=True)
    assert rig.explain("other").state == "Stopped"
    rig.ask("gated", "", blocked="it has a gate")
    rig.app("job")
    rig.ask("binding", "job", node="n0", blocked="it waits for a volume")
    answers = [rig.explain(key) for key in ("gated", "binding")]
    assert [(each.state, each.summary) for each in answers] == [
        ("Waiting", "it has a gate"),
        ("Waiting", "it waits for a volume"),
    ]


def test_by_default_accelerator_pods_are_packed_and_the_rest_spread_over_other_nodes():
    rig = Rig()
    for name in "abc":
        rig.node(f"gpu-{name}", {"cpu": 64_000, GPU: 8})
        rig.node(f"cpu-{name}", 4)
    rig.app("job")
    small, plain = rig.asks("job", 8, {"cpu": 1000, GPU: 1}), rig.asks("job", 3, name="plain")
    rig.settle()
    assert len(set(map(rig.where, small))) == 1
    assert sorted(map(rig.where, plain)) == ["cpu-a", "cpu-b", "cpu-c"]


def test_nothing_starts_in_the_recovery_queue_and_its_pods_count_when_their_queue_returns():
    rig = Rig([{"name": "other"}])
    rig.node("n", 9)
    rig.app("job", tags={"application.create.force": "true"})
    rig.ask("running", "job", 2, node="n")
    rig.asks("job", 2)
    rig.settle()
    assert (rig.running("job"), rig.told("job-0").reason) == (1, WaitReason.INACTIVE)
    rig.send(cmd.SetConfig(queue_file([queue("q", most=3)])))
    rig.settle()
    assert (rig.running("job"), rig.used("root.q")) == (2, {"cpu": 3000})
    assert rig.of(ApplicationChanged)[-1].queue == "root.q"
