import pytest

from moorage_api.v1 import query_pb2 as pb
from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec, Labels, Taint
from moorage_core.query.errors import BadQuery, NotFound
from moorage_core.query.history import History
from tests.core.query.reading import Read


def full_node(queues=({"name": "q"},), **limits):
    rig = Read(queues)
    rig.node("n1", 4)
    rig.app("first")
    rig.ask("big", "first", 4, **limits)
    rig.settle()
    return rig


def test_quota_is_explained_by_queue_resource_and_amount_in_the_events_words():
    rig = Read([{"name": "p", "resources": {"max": {"vcore": 3}}, "queues": [{"name": "q"}]}])
    rig.node("n1", 8)
    rig.app("job", "root.p.q")
    rig.asks("job", 2, 2)
    rig.settle()
    answer = rig.explain("job-1")
    assert (answer.reason, answer.summary) == ("QUOTA", rig.told("job-1").message)
    assert list(answer.shortfalls) == [
        pb.Shortfall(
            queue="root.p", resource="cpu", limit=3000, used=2000, requested=2000, missing=1000
        )
    ]
    assert list(answer.remedies) == [
        "Wait for pods of root.p to free 1 cpu.",
        "Raise the limit on cpu of root.p to 4.",
    ]
    assert rig.explain("job").summary == answer.summary
    assert rig.explain("job-0").node == "n1"


def test_a_limit_on_applications_is_explained():
    rig = full_node([{"name": "q", "maxapplications": 1}])
    rig.app("second")
    rig.ask("pod", "second")
    rig.settle()
    assert rig.explain("pod").remedies[0] == "Wait for 1 application of root.q to end."


def test_nodes_are_counted_by_reason_and_hopeless_waits_say_so():
    rig = full_node()
    rig.node("tainted", 64, taints=(Taint("gpu", "", "NoSchedule"),))
    rig.ask("small", "first", 1)
    rig.ask("huge", "first", 5)
    rig.settle()
    small, huge = rig.explain("small"), rig.explain("huge")
    assert small.summary == rig.told("small").message
    assert (small.nodes_by_reason["Insufficient cpu"], len(small.nodes_by_reason)) == (1, 2)
    assert any("Tolerate" in remedy for remedy in small.remedies)
    assert not any("Ask for less" in remedy for remedy in small.remedies)
    assert any("Ask for less" in remedy for remedy in huge.remedies)


@pytest.mark.parametrize("policy", ["fifo", "fair"])
def test_the_place_in_line_is_the_order_in_which_they_then_start(policy):
    rig = full_node([{"name": "q", "properties": {"application.sort.policy": policy}}])
    for name, priority in (("old", 0), ("urgent", 5), ("young", 0)):
        rig.wait(1)
        rig.app(name)
        rig.ask(f"{name}-pod", name, priority=priority)
    rig.settle()
    places = {rig.explain(name).place_in_line: f"{name}-pod" for name in ("old", "urgent", "young")}
    assert rig.explain("old").line_length == 3
    rig.release("big")
    rig.settle()
    assert [key for key, _ in rig.bindings()[1:]] == [places[n] for n in (1, 2, 3)]


def test_a_pod_also_has_a_place_within_its_application():
    rig = full_node()
    keys = rig.asks("first", 3)
    rig.ask("urgent", "first", priority=1)
    assert [rig.explain(key).pods_ahead for key in ("urgent", *keys)] == [0, 1, 2, 3]


def test_it_says_what_preemption_could_not_do():
    rig = full_node()
    rig.ask("pod", "first", may_preempt=True)
    rig.wait(60)
    assert "guarantee" in rig.explain("pod").preemption


def test_the_estimate_is_unknown_unless_limits_are_declared():
    for limit, expected in ((0, None), (600, 600)):
        rig = full_node(max_runtime=limit)
        rig.app("second")
        rig.ask("pod", "second")
        rig.settle()
        start = rig.explain("second").estimated_start
        assert (start.time - rig.now if start.known else None) == expected


def test_each_pod_of_an_application_has_its_own_estimate():
    rig = full_node(max_runtime=600)
    rig.app("second")
    for name, cpu in (("a", 4), ("b", 4), ("never", 99)):
        rig.ask(name, "second", cpu, max_runtime=100)
    rig.settle()
    starts = [rig.explain(name).estimated_start for name in ("a", "b", "never")]
    assert [each.time - rig.now if each.known else None for each in starts] == [600, 700, None]


def test_a_gangs_own_reservation_is_not_blamed_on_another_job():
    rig = full_node()
    rig.node("n2", 4)
    rig.app("gang", gang=GangSpec(min_members=2))
    rig.asks("gang", 2, 4)
    rig.wait(10)
    answer = rig.explain("gang")
    assert answer.remedies[0] == "Free or add room for 1 more pod of the gang."
    assert answer.nodes_by_reason["node(s) have room, which is reserved for it"] == 1
    assert not any("another job" in reason for reason in answer.nodes_by_reason)


def test_a_queue_counts_what_waits_by_cause():
    rig = full_node([{"name": "q"}, {"name": "idle"}])
    rig.ask("pod", "first")
    rig.app("paused", active=False)
    rig.asks("paused", 2)
    rig.settle()
    summary = rig.explain("root").summary
    assert "2 applications with 3 pods (1 for room on nodes, 1 suspended or held)" in summary
    assert rig.explain("idle").summary == "nothing waits"


def test_refused_and_ended_applications_can_be_explained():
    rig = full_node()
    rig.app("lost", "root.nowhere")
    assert rig.explain("lost").summary == rig.rejections()["lost"]
    rig.app("lost")
    assert rig.explain("lost").state == "New"
    rig.send(cmd.RemoveApplication("first"))
    rig.history = History(rig.engine)
    states = [event.message for event in rig.explain("first").history]
    assert states == ["New", "Accepted", "Running", "Ended"]


def test_a_pod_is_found_by_name_and_an_ambiguous_name_lists_the_choices():
    rig = full_node()
    for namespace in ("a", "b"):
        rig.ask(f"uid-{namespace}", "first", name="web", labels=Labels.of(namespace, {}))
    assert rig.explain("b/web").name == rig.explain("pod/b/web").name == "b/web"
    with pytest.raises(BadQuery, match="choose from 'a/web', 'b/web'"):
        rig.explain("web")
    with pytest.raises(NotFound, match="no queue 'first'"):
        rig.explain("first", "queue")


def test_a_job_that_is_no_application_is_explained_by_its_waiting_pod():
    rig = full_node()
    labels = Labels.of("team", {"batch.kubernetes.io/job-name": "etl"})
    rig.ask("uid-1", "first", name="etl-aaaaa", labels=labels, node="n1")
    rig.ask("uid-2", "first", name="etl-bbbbb", labels=labels)
    for name in ("etl", "job/etl", "job.batch/etl", "jobs/etl", "team/etl"):
        assert rig.explain(name).name == "team/etl-bbbbb"


def test_the_history_is_bounded_and_keeps_its_numbering():
    rig = Read()
    rig.history = History(rig.engine, size=3)
    rig.nodes(a=1, b=1, c=1, d=1, e=1)
    kept = [(number, event.node) for number, event in rig.history.read(0, 10)]
    assert kept == [(2, "c"), (3, "d"), (4, "e")]
