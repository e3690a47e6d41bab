"""A Workload that holds quota for an admission check needs no room until the check is ready."""

from moorage_api.v1 import workloads_pb2 as pb


def checked(rig, name, **fields):
    """As the shim stores it: the admission, and that its checks are open."""
    rig.storing = False
    rig.start(name, **fields)
    [offer] = (each.admitted for each in rig.heard("admitted", name))
    rig.edit(name, answered=offer.revision, admission=offer.admission, awaits_checks=True)
    rig.settle()


def test_it_takes_quota_with_no_node_and_binds_nothing_until_all_of_it_fits(bare):
    bare.queue("q", 4, checks=[pb.CheckRule()])
    checked(bare, "a", count=4)
    assert bare.charged() == 4
    bare.machine("n1", 2)
    bare.wait(3600)
    bare.edit("a", awaits_checks=False, checked_time=bare.now)
    bare.pods("a", 4)
    bare.settle()
    assert bare.running("a") == 0
    bare.machine("n2", 2)
    bare.settle()
    assert bare.running("a") == 4


def test_room_is_held_from_when_the_checks_are_ready_and_not_before(rig):
    rig.queue("q", 4, checks=[pb.CheckRule()])
    checked(rig, "a", count=2)
    rig.pods("a", 1)
    rig.wait(3600)
    assert (rig.held("a"), rig.running("a")) == ([], 0)
    rig.edit("a", awaits_checks=False, checked_time=rig.now)
    rig.settle()
    assert (rig.held("a"), rig.running("a")) == (["ample"], 1)


def test_a_flavor_with_no_room_gives_way_to_one_that_has_a_check(bare):
    bare.flavor("rented")
    bare.machine("own", 2)
    bare.queue("q", {"default": 4, "rented": 4}, checks=[pb.CheckRule(flavors=["rented"])])
    bare.start("a", count=2)
    checked(bare, "b", count=2)
    assert (bare.flavor_of("a"), bare.held("a")) == (["default"], ["own", "own"])
    assert (bare.flavor_of("b"), bare.held("b")) == (["rented"], [])
    bare.machine("new", 2)
    bare.wait(3600)
    bare.edit("b", awaits_checks=False, checked_time=bare.now)
    bare.settle()
    assert len(bare.held("b")) == 2
