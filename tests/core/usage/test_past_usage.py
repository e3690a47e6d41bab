import pytest

from tests.core.usage.store import GPU, HOUR, Stored

PAST = {"properties": {"moorage.io/usage-half-life": "10h"}}
TEAMS = [{"name": "a"}, {"name": "b"}]


def use(rig, hours, queue, user="ann"):
    rig.pod("user", 8, queue, user)
    rig.wait(hours * HOUR)
    rig.end("user")


def first_of(rig, *contenders):
    """The first is the oldest, and there is room for one."""
    for number, (queue, user) in enumerate(contenders):
        rig.now += 1
        rig.app(f"c{number}", queue, user)
        rig.ask(f"c{number}", f"c{number}", {GPU: 8})
    rig.settle()
    [winner] = [each for n, each in enumerate(contenders) if rig.where(f"c{n}")]
    return winner


@pytest.mark.parametrize(("root", "winner"), [(None, "root.a"), (PAST, "root.b")])
def test_the_queue_that_has_used_least_goes_first(root, winner):
    rig = Stored(queues=TEAMS, root=root)
    use(rig, 1, "root.a")
    assert first_of(rig, ("root.a", "ann"), ("root.b", "ann"))[0] == winner


@pytest.mark.parametrize(("pause", "winner"), [(0, "bob"), (30, "ann")])
def test_in_a_leaf_users_go_by_past_usage_which_decays(pause, winner):
    rig = Stored(root=PAST)
    use(rig, 4, "root.q", "ann")
    rig.now += pause * HOUR
    use(rig, 1, "root.q", "bob")
    assert first_of(rig, ("root.q", "ann"), ("root.q", "bob"))[1] == winner


def test_past_usage_is_measured_against_the_guarantee():
    shares = zip(TEAMS, (1, 7), strict=True)
    rig = Stored(queues=[t | {"resources": {"guaranteed": {GPU: n}}} for t, n in shares], root=PAST)
    use(rig, 1, "root.a")
    use(rig, 2, "root.b")
    assert first_of(rig, ("root.a", "ann"), ("root.b", "ann"))[0] == "root.b"


def test_past_usage_outlasts_restarts_in_which_its_queue_is_idle():
    rig = Stored(queues=TEAMS, root=PAST)
    use(rig, 1, "root.a")
    for _ in range(2):
        rig.wait(1)
        rig.save()
        rig.reconnect(new_core=True)
    assert first_of(rig, ("root.a", "ann"), ("root.b", "ann"))[0] == "root.b"


def test_a_burst_is_shared_before_any_time_has_passed():
    rig = Stored(root=PAST)
    for user in ("ann", "bob"):
        rig.app(user, user=user)
        rig.asks(user, 8, {GPU: 1})
    rig.settle()
    assert (rig.running("ann"), rig.running("bob")) == (4, 4)
