from moorage_api.v1 import query_pb2 as pb
from moorage_core.query.queues import list_queues
from tests.core.query.reading import Read, ReadOwner, finish


def queues(rig):
    return {
        each.name: each
        for each in finish(list_queues(rig.engine, pb.ListQueuesRequest(), rig.now)).queues
    }


def test_a_limit_above_a_queue_is_inherited_and_marks_it_full():
    leaf = {"name": "q", "resources": {"guaranteed": {"vcore": 1}, "max": {"memory": 100}}}
    rig = Read([{"name": "p", "resources": {"max": {"vcore": 3}}, "queues": [leaf]}])
    rig.node("n1", {"cpu": 8000, "memory": 1000})
    rig.app("job", "root.p.q")
    rig.ask("pod", "job", {"cpu": 3000, "memory": 10})
    rig.settle()
    found, limit = queues(rig), pb.QueueLimit(queue="root.p", resource="cpu", amount=3000)
    assert list(found["root.p.q"].inherited) == list(found["root.p.q"].full) == [limit]
    assert found["root.p.q"].borrowed == {"cpu": 2000}
    assert (list(found["root.p"].inherited), found["root.p"].borrowed) == ([], {})


def test_borrowing_is_counted_by_flavor_and_on_a_nominal_quota_of_zero():
    rig = ReadOwner()
    rig.machine("n1", 100)
    rig.flavor("spare")
    rig.queue("lender", 2, cohort="all")
    rig.queue("guest", {"default": 0, "spare": 5}, cohort="all")
    rig.start("job", 2, queue="guest")
    found = queues(rig)
    assert (found["guest"].kind, found["guest"].borrowed) == ("ClusterQueue", {"cpu": 2000})
    assert [(each.flavor, each.queue) for each in found["guest"].full] == [
        ("default", "root.cohort=all")
    ]
    assert (found["all"].kind, found["all"].borrowed) == ("Cohort", {})


def test_a_workload_with_no_local_queue_is_in_no_queue():
    rig = ReadOwner()
    rig.start("job", queue="", blocked="LocalQueue nosuch does not exist")
    assert set(queues(rig)) == {"root", "root.q"}
    for told in (rig.listed()[0], rig.explain("job")):
        assert (told.queue, told.queue_name) == ("", "<none>")
    assert rig.explain("job").remedies[0].startswith("Create that LocalQueue")


def test_a_cluster_queue_goes_by_its_own_name_beside_a_queue_that_ends_in_it():
    rig = ReadOwner()
    rig.machine("n1", 100)
    rig.queue("q", 1, cohort="q")
    rig.start("job", 2)
    assert rig.explain("q", "queue").queue == rig.listed(queue="q")[0].queue == "root.cohort=q.cq=q"
    assert rig.explain("root.q").queue == "root.q"
    remedies = " ".join(rig.explain("job").remedies)
    assert "cohort q" in remedies
    assert "root." not in remedies
