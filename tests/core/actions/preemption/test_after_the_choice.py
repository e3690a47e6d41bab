"""What is held for a preemptor, and the brakes on eviction."""

from moorage_core.engine import commands as cmd
from moorage_core.model.decisions import Nominated
from tests.core.actions.preemption.teams import DELAY, Teams, queue
from tests.core.engine.rig import START, queue_file


def reload(rig, *queues, **partition):
    rig.send(cmd.SetConfig(queue_file(queues or (queue("hog"), queue("owed", 4)), **partition)))


def test_a_victims_replacement_cannot_take_the_freed_room():
    rig = Teams()
    rig.run("hog", 4)
    rig.want("owed", size=2)
    rig.wait(DELAY)
    assert [(each.key, each.node) for each in rig.of(Nominated)] == [("owed-0", "n0")]
    rig.asks("hog", 2, name="again", priority=9)
    for key in rig.evicted():
        assert rig.where("owed-0") is None
        rig.release(key)
        rig.settle()
    assert (rig.where("owed-0"), rig.running("hog")) == ("n0", 2)
    assert len(rig.play()) == 2


def test_a_victims_replacement_cannot_take_the_freed_quota():
    rig = Teams(queue("org", most=4, children=[queue("hog"), queue("owed", 2)]), nodes=(4, 9))
    rig.run("hog", 4)
    rig.want("owed", size=2)
    rig.wait(DELAY)
    rig.asks("hog", 2, name="again")
    for key in rig.evicted():
        rig.release(key)
        rig.settle()
    assert (rig.running("owed"), rig.running("hog")) == (1, 2)


def test_a_reservation_of_the_borrower_gives_way():
    rig = Teams()
    rig.run("hog", 4)
    rig.asks("hog", 1, 4, name="waiting")
    rig.want("owed")
    assert rig.play() == ["hog-3"]
    assert rig.where("owed-0") == "n0"


def test_room_is_let_go_when_the_preemptor_is_deleted():
    rig = Teams()
    rig.run("hog", 4)
    rig.want("owed")
    rig.wait(DELAY)
    rig.release("owed-0")
    rig.asks("hog", 1, name="again")
    rig.victims_leave()
    assert rig.where("again-0") == "n0"


def test_a_preemptor_takes_room_that_frees_sooner_elsewhere():
    rig = Teams(nodes=(1,))
    rig.run("hog", 1)
    rig.want("owed")
    rig.wait(DELAY)
    rig.node("new", 1)
    rig.wait(5)
    assert (rig.evicted(), rig.where("owed-0")) == (["hog-0"], "new")


def test_a_restart_evicts_nobody_a_second_time():
    rig = Teams()
    rig.run("hog", 3)
    rig.run("hog", 1, name="victim", terminating=True)
    rig.want("owed", created=START - 60, nominated_node="n0")
    rig.asks("hog", 1, name="again", priority=9)
    assert rig.play() == []
    rig.release("victim-0")
    rig.settle()
    assert rig.where("owed-0") == "n0"


def test_room_that_another_scheduler_takes_is_sought_again():
    rig = Teams(nodes=(1, 1))
    rig.run("hog", 1, node="n1", name="old")
    rig.wait(1)
    rig.run("hog", 1)
    rig.want("owed")
    rig.wait(DELAY)
    rig.ask("theirs", "", node="n0")
    rig.victims_leave()
    assert rig.play() == ["hog-0", "old-0"]
    assert rig.where("owed-0") == "n1"


def test_other_victims_are_sought_only_after_the_grace_period_and_the_deadline():
    rig = Teams(preemption={"victimdeadline": "60s"})
    rig.run("hog", 4, grace=600)
    rig.want("owed")
    rig.wait(DELAY + 659)
    assert rig.evicted() == ["hog-3"]
    rig.wait(2)
    assert rig.evicted() == ["hog-3", "hog-2"]
    rig.release("hog-2")
    rig.settle()
    assert rig.where("owed-0") == "n0"


def test_a_pod_preempts_once_its_queue_falls_under_its_guarantee():
    rig = Teams(queue("hog"), queue("owed", 2), nodes=(2, 1))
    rig.run("hog", 2)
    rig.run("owed", 1, node="n1", name="first")
    rig.want("owed", size=2)
    assert rig.play() == []
    assert "over its guarantee of 2 cpu" in rig.note("owed-0")
    rig.release("first-0")
    assert rig.play() == ["hog-0", "hog-1"]


def test_a_pod_preempts_once_another_queue_rises_over_its_guarantee():
    rig = Teams(queue("hog", 2), queue("owed", 2), nodes=(2, 1, 1))
    rig.run("hog", 1, 2)
    rig.want("owed", size=2)
    assert rig.play() == []
    rig.asks("hog", 2, name="small")
    assert rig.play() == ["hog-0"]


def test_a_pod_runs_for_its_queues_minimum_time():
    rig = Teams(queue("hog", min_runtime="10m"), queue("owed", 4))
    rig.run("hog", 4)
    rig.want("owed")
    rig.wait(599)
    assert rig.evicted() == []
    assert "minimum time" in rig.note("owed-0")
    rig.wait(2)
    assert rig.evicted() == ["hog-3"]


def test_the_cap_spreads_evictions_out_and_outlasts_a_reload():
    brakes = {"preemption": {"maxevictionsperminute": 3}}
    rig = Teams(**brakes)
    rig.run("hog", 4)
    rig.want("owed", 4)
    assert len(rig.play()) == 3
    reload(rig, **brakes)
    rig.wait(50)
    assert len(rig.evicted()) == 3
    assert "cap of 3 evictions" in rig.note("owed-3")
    assert len(rig.play()) == 4


def test_a_set_larger_than_the_cap_goes_alone_after_a_quiet_minute():
    rig = Teams(preemption={"maxevictionsperminute": 2})
    rig.run("hog", 4)
    rig.want("owed", priority=1)
    rig.want("owed", size=3, name="big", created=START + 1)
    assert len(rig.play()) == 1
    rig.wait(60)
    assert len(rig.evicted()) == 4


def test_the_pause_switch_stops_every_eviction_until_it_is_lifted():
    rig = Teams(preemption={"paused": True})
    rig.run("hog", 4)
    rig.want("owed")
    rig.want("owed", name="daemon", required_node="n0")
    assert rig.play() == []
    assert rig.note("owed-0") == "evictions are paused"
    reload(rig)
    assert len(rig.play()) == 2


def test_a_bad_reload_that_is_taken_back_in_time_evicts_nothing():
    fair = (queue("hog", 4), queue("owed", 4))
    rig = Teams(*fair)
    rig.run("hog", 4)
    rig.want("owed", 4)
    rig.wait(3600)
    reload(rig, queue("hog"), queue("owed", 4))
    rig.wait(DELAY - 1)
    reload(rig, *fair)
    assert rig.play() == []


def test_a_lowered_max_evicts_only_where_the_file_asks_for_it():
    rig = Teams(queue("org", children=[queue("hog"), queue("owed", 2)]), nodes=(6,))
    rig.run("hog", 4)
    rig.run("owed", 2)
    lowered = queue("org", most=3, shrink="10s", children=[queue("hog"), queue("owed", 2)])
    reload(rig, lowered)
    assert rig.play() == []
    reload(rig, lowered, preemption={"quotapreemptionenabled": True, "maxevictionsperminute": 2})
    assert rig.play() == ["hog-2", "hog-3"]
    assert rig.play() == ["hog-1", "hog-2", "hog-3"]
