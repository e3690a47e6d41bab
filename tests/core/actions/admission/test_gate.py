"""An inactive Workload is never admitted, and no race with its sender costs quota."""

import pytest

from moorage_core.engine import commands as cmd
from tests.core.actions.admission.owner import Owner, message, pod_set
from tests.core.engine.rig import queue_file

TRIGGERS = {
    "arrival": lambda rig: None,
    "new cost": lambda rig: rig.edit("off", pod_sets=[pod_set(cpu=0.5)]),
    "end of backoff": lambda rig: (rig.edit("off", blocked="backoff"), rig.edit("off", blocked="")),
    "flavor": lambda rig: rig.flavor("default", node_labels={"pool": "a"}),
    "queue": lambda rig: rig.queue("q", 8, strict_fifo=True),
    "cohort": lambda rig: rig.cohort("all", 4),
    "node": lambda rig: rig.machine("late", 9),
    "freed quota": lambda rig: rig.delete("running"),
    "reload": lambda rig: rig.send(cmd.SetConfig(queue_file())),
    "restart": lambda rig: rig.restart(cmd.AddNode("n", {"cpu": 9000, "pods": 9})),
}


@pytest.mark.parametrize("trigger", TRIGGERS)
def test_an_inactive_workload_is_never_admitted(bare, trigger):
    bare.machine("n", 9, labels={"pool": "a"})
    bare.queue("q", 4, cohort="all")
    bare.start("running")
    bare.start("off", active=False)
    TRIGGERS[trigger](bare)
    bare.settle()
    assert not bare.heard("admitted", "off")
    assert not bare.heard("waiting", "off")
    bare.edit("off", active=True)
    bare.settle()
    assert "off" in bare.admitted()


@pytest.mark.parametrize("quota_only", [False, True])
@pytest.mark.parametrize("steps", range(12))
def test_a_deactivation_at_any_step_of_an_admission_leaves_no_quota_and_no_pod(steps, quota_only):
    rig = Owner()
    rig.machine("n", 100)
    rig.queue("q", 100, quota_only=quota_only)
    rig.settle()
    rig.submit("a", count=70)
    rig.pods("a", 1)
    for _ in range(steps):
        rig.step()
    rig.edit("a", active=False)
    rig.settle()
    assert (rig.charged(), rig.held("a"), rig.bindings()) == (0, [], [])


def test_the_gate_is_asked_again_when_quota_is_booked(rig):
    rig.queue("q", 4, quota_only=True)
    rig.submit("a")
    rig.s.partition.applications["a"].active = False  # as if a handler forgot to take it out
    rig.engine.run(rig.now, 100)
    rig.settle()
    assert not rig.heard("admitted")


def test_a_put_older_than_the_admission_neither_frees_nor_books_again(rig):
    rig.queue("q", 1)
    rig.storing = False
    rig.start("a")
    rig.start("b", priority=9)
    rig.edit("a", user="edited meanwhile")
    rig.settle()
    assert (len(rig.heard("admitted")), rig.admitted(), rig.charged()) == (1, {"a"}, 1)


def test_a_write_that_failed_gives_back_the_quota_and_the_room(rig):
    rig.queue("q", 1)
    rig.storing = False
    rig.start("a")
    rig.start("b", priority=9)
    rig.edit("a", answered=rig.heard("admitted")[0].admitted.revision)
    rig.settle()
    assert (rig.admitted(), rig.held("a"), rig.reason("a")) == ({"b"}, [], "QUOTA")


def test_no_pod_is_bound_until_the_admission_is_stored(rig):
    rig.queue("q", 1)
    rig.storing = False
    rig.submit("a")
    rig.pods("a", 1)
    rig.settle()
    assert (rig.admitted(), rig.running("a")) == ({"a"}, 0)
    rig.storing = True
    rig.settle()
    assert rig.running("a") == 1


def test_the_same_put_twice_changes_nothing(rig):
    rig.queue("q", 4)
    rig.start("a")
    heard = len(rig.decisions)
    rig.send(message("a", put_workload=rig.stored["a"]))
    rig.settle()
    assert (len(rig.decisions), rig.charged(), rig.held("a")) == (heard, 1, ["ample"])


def test_deactivation_frees_quota_at_once_but_not_the_room_of_running_pods(bare):
    bare.machine("n", 4)
    bare.queue("q", 4)
    bare.start("a", 4)
    pods = bare.pods("a", 1, 4)
    bare.start("b", 4)
    bare.edit("a", active=False, evicted=True)
    bare.settle()
    assert (bare.charged(), bare.reason("b")) == (0, "ROOM")
    bare.release(*pods)
    bare.settle()
    assert bare.admitted() == {"b"}
