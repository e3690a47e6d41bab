"""Run-time limits that a queue enforces, and paused queues."""

import pytest

from moorage_api.errors import ConfigError
from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec, PodSet, WaitReason
from moorage_core.model.decisions import CapNear, Evict, EvictionCause
from tests.core.actions.admission.owner import Owner
from tests.core.actions.test_backfill import blocked_gang, queue, small
from tests.core.engine.rig import START, Rig, queue_file, shape
from tests.core.query.reading import Read


def capped(cap="1h", **partition):
    rig = Read([queue(runtime_cap=cap)], **partition)
    rig.nodes(a=8)
    return rig


def reload(rig, *queues, **partition):
    rig.send(cmd.SetConfig(queue_file(queues, **partition)))
    rig.settle()


def warned(rig):
    return [key for each in rig.of(CapNear) for key in each.keys]


def test_a_pod_is_warned_five_minutes_before_its_cap_and_stopped_at_it():
    rig = capped()
    small(rig, "p", max_runtime=7200)
    rig.wait(3299)
    assert warned(rig) == []
    rig.wait(300)
    assert (warned(rig), rig.evicted()) == (["p"], [])
    for text in (rig.of(CapNear)[0].message, rig.explain("p", "pod").summary):
        assert "stopped at 1970-01-12T14:46:40Z" in text
    rig.wait(1)
    [stop] = rig.of(Evict)
    assert (stop.cause, "cap of 1h" in stop.message) == (EvictionCause.RUNTIME_CAP, True)


def test_a_declared_limit_stays_a_declaration_and_a_daemon_has_no_cap():
    rig = capped()
    small(rig, "liar", max_runtime=10)
    small(rig, "daemon", required_node="a", max_runtime=10)
    rig.wait(3599)
    assert rig.evicted() == []
    rig.wait(9999)
    assert rig.evicted() == ["liar"]


def test_a_pod_that_has_ended_leaves_no_timer():
    rig = capped()
    rig.app("gang", gang=GangSpec(min_members=2))
    rig.asks("gang", 2)
    small(rig, "p")
    rig.send(cmd.RemoveApplication("gang"))
    rig.release("p")
    rig.wait(60)
    assert rig.engine.next_deadline() is None


def test_a_gang_is_stopped_whole_from_its_start_whatever_was_replaced():
    rig = capped()
    rig.app("gang", gang=GangSpec(min_members=2))
    first = rig.asks("gang", 2)
    for key in first:
        rig.wait(1000)
        rig.release(key, replace=True)
        rig.ask(f"new-{key}", "gang")
    rig.ask("spare", "gang")
    rig.wait(1600)
    assert sorted(rig.evicted()) == sorted(warned(rig)) == ["new-gang-0", "new-gang-1", "spare"]


def test_a_gang_that_starts_again_has_its_whole_cap_again():
    rig = capped()
    rig.app("gang", gang=GangSpec(min_members=2))
    first = rig.asks("gang", 2)
    rig.wait(3600)
    rig.release(*first)
    again = rig.asks("gang", 2, name="again")
    rig.wait(3599)
    assert (rig.evicted(), warned(rig)) == (first, first + again)


@pytest.mark.parametrize(("ran", "left"), [(1000, 2600), (9000, 300)])
def test_a_restart_moves_no_cap_and_skips_no_warning(ran, left):
    rig = capped()
    rig.send(cmd.BeginSnapshot())
    rig.nodes(a=8)
    rig.app("gang", gang=GangSpec(min_members=2))
    rig.ask("late", "gang", node="a", bind_time=START - 10)
    rig.ask("early", "gang", node="a", bind_time=START - ran)
    rig.send(cmd.EndSnapshot())
    rig.wait(left - 1)
    assert (len(warned(rig)), rig.evicted()) == (2, [])
    rig.wait(1)
    assert sorted(rig.evicted()) == ["early", "late"]


def test_changing_a_warned_pod_does_not_put_its_stop_back():
    rig = capped()
    small(rig, "p")
    rig.wait(3590)
    rig.ask("p", "p", priority=1)
    rig.wait(10)
    assert (warned(rig), rig.evicted()) == (["p"], ["p"])


@pytest.mark.parametrize(("undone", "stopped"), [(False, ["p"]), (True, [])])
def test_a_lowered_cap_leaves_five_minutes_to_undo_it(undone, stopped):
    rig = capped("0")
    small(rig, "p")
    rig.wait(100)
    reload(rig, queue(runtime_cap="1m"))
    rig.wait(299)
    assert (warned(rig), rig.evicted()) == (["p"], [])
    reload(rig, queue(runtime_cap="1h" if undone else "1m"))
    rig.wait(1)
    assert rig.evicted() == stopped


def test_a_stop_waits_for_paused_evictions_and_for_their_rate_limit():
    rig = capped(preemption={"paused": True})
    rig.app("app")
    rig.asks("app", 3)
    rig.wait(4000)
    assert rig.evicted() == []
    reload(rig, queue(runtime_cap="1h"), preemption={"maxevictionsperminute": 2})
    assert len(rig.evicted()) == 2
    rig.wait(60)
    assert len(rig.evicted()) == 3


def test_backfill_counts_on_a_cap_also_one_that_comes_later():
    rig = blocked_gang([{"name": "q"}, queue("brief")])
    assert small(rig, "p", "root.brief", max_runtime=5000) is None
    reload(rig, {"name": "q"}, queue("brief", runtime_cap="90s"))
    assert rig.where("p") == "a"


@pytest.mark.parametrize("slip", [{"runtime_cap": "two days"}, {"paused": "yes please"}])
def test_a_slip_in_a_cap_or_a_pause_is_an_error(slip):
    with pytest.raises(ConfigError, match=r"moorage\.io/"):
        queue_file([queue(**slip)])


def test_a_workload_is_stopped_from_its_admission_also_across_a_restart():
    rig = Owner()
    rig.machine("a", 8)
    rig.queue("q", 8, runtime_cap=1000)
    rig.start("job", max_runtime=10)
    rig.wait(500)
    rig.restart(cmd.AddNode("a", {"cpu": 8000, "pods": 9}))
    rig.pods("job", 1)
    rig.wait(499)
    assert (len(rig.heard("cap_near")), rig.preempted()) == (1, [])
    rig.wait(1)
    assert rig.heard("preempted")[0].preempted.cause == pb.PREEMPTION_CAUSE_RUNTIME_CAP


def test_a_paused_queue_starts_and_reserves_nothing_until_it_is_resumed():
    rig = blocked_gang([{"name": "q"}, {"name": "other"}])
    reload(rig, queue(paused="true"), {"name": "other"})
    assert small(rig, "p", max_runtime=1) is None
    assert rig.told("p").reason is WaitReason.INACTIVE
    assert rig.told("p").message == "queue root.q is paused"
    assert small(rig, "neighbour", "root.other") == "a"
    assert (rig.running("old"), rig.evicted()) == (2, [])
    rig.release("neighbour")
    reload(rig, {"name": "q"}, {"name": "other"})
    assert rig.where("p") == "a"


def test_a_pause_lets_a_started_gang_fill_its_room_and_times_no_other_out():
    rig = Rig()
    rig.nodes(a=3)
    for name in ("started", "waiting"):
        rig.app(name, gang=GangSpec((PodSet("w", 2, shape(1)),), timeout=60))
        rig.ask(f"{name}-a", name, pod_set="w")
        rig.settle()
    reload(rig, queue(paused="true"))
    rig.ask("started-b", "started", pod_set="w")
    rig.wait(100)
    assert rig.running("started") == 2
    assert "waiting-a" in rig.s.partition.asks
