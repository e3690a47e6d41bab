import json
import time

import pytest

from moorage_api.si import si_pb2 as si
from tests.core.server.clients import queue_file, until
from tests.core.server.si.manager import registered, size


def capped(cores):
    return queue_file({"name": "q", "resources": {"max": {"vcore": cores}}})


@pytest.mark.parametrize("amounts", [{"vcore": 5, "memory": 0}, {"cpu": 5}])
async def test_an_allocation_echoes_its_ask_as_it_was_spelt(amounts):
    fields = {
        "priority": 7,
        "originator": True,
        "taskGroupName": "workers",
        "partitionName": "default",
        "preemptionPolicy": {"allowPreemptSelf": True},
    }
    async with registered() as rm:
        await rm.node("n1", 1)
        await rm.app("a")
        await rm.ask("a", "plain", cores={"vcore": 5})
        await rm.ask("a", "p", cores=amounts, **fields)
        assert rm.new[1] == si.Allocation(
            allocationKey="p",
            applicationID="a",
            nodeID="n1",
            resourcePerAlloc=size(amounts),
            **fields,
        )


async def test_each_bad_allocation_is_refused_alone():
    def ask(key, amounts=1, app="a", **fields):
        return si.Allocation(
            allocationKey=key, applicationID=app, resourcePerAlloc=size(amounts), **fields
        )

    bad = {
        "negative": ask("minus", {"vcore": 1, "memory": -1}),
        "no resources": ask("zero", 0),
        "two names": ask("twice", {"vcore": 1, "cpu": 1}),
        "no application": ask("nameless", app=""),
        "ghost": ask("orphan", app="ghost"),
        "n9": ask("astray", nodeID="n9"),
        "must name its node": ask("foreign", allocationTags={"foreign": "default"}),
        "task group": ask("placeholder", placeholder=True),
        "the limit for one item": ask("huge", allocationTags={"a": "x" * (5 << 20)}),
    }
    async with registered() as rm:
        await rm.node("n1", 9)
        await rm.app("a")
        await rm.do("Allocation", allocations=[*bad.values(), ask("good")])
        assert list(rm.partition.asks) == list(rm.running) == ["good"]
        for cause, item in bad.items():
            assert cause in rm.rejected[item.allocationKey]


async def test_releasing_with_an_empty_key_gives_the_users_quota_back():
    limit = {"limit": "ann", "users": ["ann"], "maxresources": {"vcore": 2}}
    async with registered(queue_file({"name": "q", "limits": [limit]})) as rm:
        await rm.node("n1", 9)
        await rm.app("a")
        await rm.ask("a", "a1", "a2", "a3")
        await rm.release("a", "")
        assert rm.released == {"a1": "STOPPED_BY_RM", "a2": "STOPPED_BY_RM"}
        await rm.app("b")
        await rm.ask("b", "b1", "b2", "b3")
        assert set(rm.running) == {"b1", "b2"}


async def test_a_release_under_the_wrong_application_does_nothing():
    async with registered() as rm:
        await rm.node("n1", 1)
        await rm.app("a")
        await rm.ask("a", "p")
        await rm.release("other", "p")
        await rm.release("", "p", "")
        assert "p" in rm.partition.asks


async def test_recovered_allocations_are_echoed_once_and_count_over_quota():
    async with registered(capped(1)) as rm:
        await rm.node("n1", 9)
        await rm.app("a")
        await rm.ask("a", "old-1", nodeID="n1")
        await rm.ask("a", "old-2", "new")
        await rm.ask("a", "old-1", "old-2", nodeID="n1")
        assert [item.allocationKey for item in rm.new] == ["old-1", "old-2"]
        await rm.release("a", "old-1")
        assert "new" not in rm.running
        await rm.release("a", "old-2")
        assert "new" in rm.running


async def test_a_foreign_allocation_takes_room_but_no_quota_and_gets_no_answer():
    async with registered(capped(2)) as rm:
        await rm.node("n1", 4)
        await rm.ask("", "theirs", cores=3, nodeID="n1", allocationTags={"foreign": "static"})
        await rm.app("a")
        await rm.ask("a", "a1", "a2", "a3")
        assert set(rm.running) == {"a1"}
        await rm.release("", "theirs")
        assert (set(rm.running), rm.released) == ({"a1", "a2"}, {})


async def test_sending_a_key_again_resizes_it():
    async with registered() as rm:
        await rm.node("n1", 4)
        await rm.app("a")
        await rm.ask("a", "p", cores=9)
        await rm.ask("a", "p", cores=4)
        await rm.ask("a", "next", cores=3)
        assert list(rm.running) == ["p"]
        await rm.ask("a", "p", cores=1, nodeID="n1")
        assert [item.allocationKey for item in rm.new] == ["p", "next"]


async def test_node_actions_drain_resize_and_remove():
    async with registered() as rm:
        await rm.node("n1", 1, "CREATE_DRAIN", attributes={"si/instance-type": "large"})
        await rm.app("a")
        await rm.ask("a", "a1", "a2", "a3")
        assert rm.running == {}
        await rm.node("n1", action="DRAIN_TO_SCHEDULABLE")
        await rm.node("n1", action="UPDATE")
        await rm.node("n1", 2, "UPDATE")
        assert set(rm.running) == {"a1", "a2"}
        assert rm.partition.asks["a1"].binding.instance_type == "large"
        await rm.node("n1", action="DRAIN_NODE")
        await rm.release("a", "a1")
        await rm.node("n1", action="DECOMISSION")
        await rm.node("n1", action="DECOMISSION")
        assert (rm.released, rm.rejected) == (dict.fromkeys(["a1", "a2"], "STOPPED_BY_RM"), {})


async def test_an_application_reports_its_states_and_its_removal_releases_what_ran():
    async with registered() as rm:
        await rm.node("n1", 1)
        await rm.app("a")
        await rm.ask("a", "first")
        await rm.release("a", "first")
        await rm.ask("a", "second", "waiting")
        assert rm.states["a"] == ["Accepted", "Running", "Completing", "Running"]
        await rm.do("Application", remove=[{"applicationID": "a"}])
        assert list(rm.released) == ["first", "second"]


async def test_an_asks_creation_time_also_dates_its_application():
    async with registered() as rm:
        await rm.app("first")
        await rm.app("older")
        await rm.ask("first", "young", allocationTags={"creationTime": "not a time"})
        await rm.ask("older", "sibling")
        tags = {"creationTime": str(int(time.time()) - 3600)}
        await rm.ask("older", "old", allocationTags=tags)
        await rm.node("n1", 2)
        assert list(rm.running) == ["old", "sibling"]


async def test_pod_tags_name_and_label_the_ask():
    tags = {
        "kubernetes.io/meta/namespace": "research",
        "kubernetes.io/meta/podName": "worker-0",
        "kubernetes.io/label/role": "worker",
    }
    async with registered() as rm:
        await rm.app("a")
        await rm.ask("a", "p", allocationTags=tags)
        ask = rm.partition.asks["p"]
        assert (ask.name, ask.labels.namespace) == ("worker-0", "research")
        assert ask.labels.values == {"role": "worker"}


async def test_a_forced_application_is_taken_with_no_user_and_no_queue():
    async with registered() as rm:
        await rm.app("plain", user="")
        await rm.app("odd", user="no spaces")
        await rm.app("forced", "root.gone", user="", tags={"Application.Create.Force": "True"})
        assert (set(rm.rejected), rm.accepted) == ({"plain", "odd"}, {"forced"})
        await rm.node("n1", 1)
        await rm.ask("forced", "p", nodeID="n1")
        assert rm.running == {"p": "n1"}


async def test_namespace_tags_set_the_limits_of_a_dynamic_queue():
    def cores(count):
        return json.dumps({"resources": {"vcore": {"value": count * 1000}}})

    tags = {
        "namespace": "dev",
        "namespace.resourcequota": cores(2),
        "namespace.resourceguaranteed": cores(1),
        "namespace.resourcemaxapps": "1",
    }
    async with registered("") as rm:
        await rm.node("n1", 9)
        for app in ("a", "b"):
            await rm.app(app, "", tags=tags)
        await rm.ask("a", "a1")
        await rm.ask("b", "b1")
        await rm.ask("a", "a2", "a3")
        assert set(rm.running) == {"a1", "a2"}
        assert rm.partition.queues["root.dev"].guaranteed == {"cpu": 1000}


async def test_a_victim_keeps_its_room_until_its_release_is_confirmed():
    async with registered() as rm:
        await rm.node("n1", 1)
        await rm.app("a")
        await rm.ask("a", "victim")
        await rm.ask("a", "daemon", allocationTags={"yunikorn.apache.org/requiredNode": "n1"})
        await until(lambda: rm.released == {"victim": "PREEMPTED_BY_SCHEDULER"})
        assert rm.running == {}
        await rm.release("a", "victim", why="PREEMPTED_BY_SCHEDULER")
        assert rm.running == {"daemon": "n1"}
        assert rm.released == {"victim": "PREEMPTED_BY_SCHEDULER"}


async def test_only_an_ask_that_requires_a_drained_node_gets_it():
    async with registered() as rm:
        await rm.node("n1", 4, "CREATE_DRAIN")
        await rm.app("a")
        await rm.ask("a", "plain")
        await rm.ask("a", "daemon", allocationTags={"yunikorn.apache.org/requiredNode": "n1"})
        assert rm.running == {"daemon": "n1"}
