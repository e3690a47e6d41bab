import pytest

from moorage_core.query.errors import BadQuery
from tests.core.query.reading import Read


def seats(answer):
    return {each.node: each.pods for each in answer.placements}


def test_it_names_the_nodes_that_the_job_then_gets():
    rig = Read()
    rig.nodes(a=4, b=2)
    answer = rig.try_job(3, 2)
    assert (answer.outcome, seats(answer)) == ("starts", {"a": 2, "b": 1})
    assert rig.used() == {}
    rig.app("real")
    keys = rig.asks("real", 3, 2)
    rig.settle()
    assert sorted(map(rig.where, keys)) == ["a", "a", "b"]


def test_quota_lets_part_of_a_job_start_but_none_of_a_gang():
    rig = Read([{"name": "q", "resources": {"max": {"vcore": 2}}}])
    rig.node("a", 8)
    loose, gang = rig.try_job(3), rig.try_job(3, gang=True)
    assert (loose.outcome, seats(loose)) == ("starts-in-part", {"a": 2})
    assert (gang.outcome, seats(gang)) == ("waits", {})
    assert gang.waiting.shortfalls[0].missing == 1000


def borrowed_cluster():
    rig = Read([{"name": "q", "resources": {"guaranteed": {"vcore": 2}}}, {"name": "b"}])
    rig.node("a", 4)
    rig.app("borrower", "root.b")
    rig.asks("borrower", 4)
    rig.settle()
    return rig


def test_it_names_the_victims_that_are_then_preempted():
    rig = borrowed_cluster()
    answer = rig.try_job(1, 2)
    rig.wait(60)
    assert (answer.outcome, len(answer.victims), rig.evicted()) == ("preempts", 2, [])
    rig.app("real")
    rig.ask("pod", "real", 2, may_preempt=True)
    rig.wait(60)
    assert sorted(victim.pod for victim in answer.victims) == sorted(rig.evicted())


def test_loose_pods_preempt_up_to_the_guarantee_and_a_gang_beyond_it_not_at_all():
    rig = borrowed_cluster()
    loose, gang = rig.try_job(4), rig.try_job(4, gang=True)
    assert (len(loose.victims), seats(loose)) == (2, {"a": 2})
    assert "2 pods of it would still wait" in loose.summary
    assert (gang.outcome, len(gang.victims)) == ("waits", 0)
    assert "guarantee" in gang.waiting.preemption


def test_a_queue_that_the_job_would_create_is_not_left_behind():
    rig = Read(placementrules=[{"name": "provided", "create": True}])
    rig.node("a", 1)
    assert rig.try_job(1, queue="root.new.leaf").queue == "root.new.leaf"
    assert set(rig.s.partition.queues) == {"root", "root.q"}


def test_a_job_that_would_be_refused_says_why():
    rig = Read()
    assert rig.try_job(1, queue="root.nowhere").outcome == "refused"
    assert "negative" in rig.try_job(1, -1).summary
    with pytest.raises(BadQuery, match="1 to 2000 pods"):
        rig.try_job(2**32 - 1)
