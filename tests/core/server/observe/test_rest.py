"""The field names and units here are those of YuniKorn's REST API."""

import json
from dataclasses import replace

import pytest

from moorage_core.config import parse_config
from moorage_core.engine import commands as cmd
from tests.core.server.observe.watched import HOSTILE, Watched

IN = "/ws/v1/partition/default"


async def test_partitions_and_clusters(core):
    (partition,) = await core.get("/ws/v1/partitions")
    assert partition["capacity"] == {
        "capacity": {"vcore": 8000, "memory": 8 << 30},
        "usedCapacity": {"vcore": 4000},
        "utilization": {"vcore": 50},
    }
    assert partition["applications"] == {"Running": 1, "total": 1}
    assert (partition["totalNodes"], partition["totalContainers"]) == (1, 2)
    assert (await core.get("/ws/v1/clusters"))[0]["partition"] == partition["name"] == "default"


async def test_the_queue_tree(core):
    root = await core.get(f"{IN}/queues")
    a = root["children"][0]
    assert root["childNames"] == ["root.a", "root.b"]
    assert root["maxResource"]["vcore"] == 8000
    expected = {
        "queuename": "root.a",
        "parent": "root",
        "isLeaf": True,
        "isManaged": True,
        "guaranteedResource": {"vcore": 2000},
        "maxResource": {"vcore": 4000},
        "allocatedResource": {"vcore": 4000},
        "pendingResource": {"vcore": 2000},
        "absUsedCapacity": {"vcore": 100},
        "headroom": {"vcore": 0, "memory": 8 << 30},
        "runningApps": 1,
        "preemptionDelay": "30s",
    }
    assert {name: a[name] for name in expected} == expected
    assert "children" not in await core.get(f"{IN}/queue/root")
    assert await core.get(f"{IN}/queue/ROOT?subtree") == root


async def test_an_application_lists_its_allocations_and_requests(core):
    app = await core.get(f"{IN}/queue/root.a/application/train")
    assert (app["applicationState"], app["user"], app["groups"]) == ("Running", "ann", ["lab"])
    assert (app["usedResource"], app["pendingResource"]) == ({"vcore": 4000}, {"vcore": 2000})
    assert app["submissionTime"] == pytest.approx(core.now * 1e9, abs=1e4)
    assert app["startTime"] == pytest.approx(core.now * 1e3, abs=1)
    assert [(a["allocationKey"], a["nodeId"]) for a in app["allocations"]] == [
        ("train-0", "n1"),
        ("train-1", "n1"),
    ]
    (request,) = app["requests"]
    assert (request["priority"], request["resource"]) == ("0", {"vcore": 2000})
    assert request["allocationLog"][0]["message"] == core.told("train-2").message


async def test_a_reservation_shows_on_the_application_and_its_node(core):
    core.app("large", "root.b")
    core.ask("pod", "large", 6, priority=3)
    core.wait(10)
    app = await core.get(f"{IN}/application/large")
    assert (app["hasReserved"], app["reservations"], app["maxRequestPriority"]) == (True, ["n1"], 3)
    assert (await core.get(f"{IN}/node/n1"))["isReserved"]


async def test_applications_by_state(core):
    core.app("refused", "root.nowhere")
    core.app("fresh", "root.b")
    core.wait(10)
    core.send(cmd.RemoveApplication("train"))

    async def ids(path):
        return [app["applicationID"] for app in await core.get(IN + path)]

    assert await ids("/applications/active") == await ids("/queue/root.b/applications") == ["fresh"]
    assert await ids("/applications/active?status=running") == []
    assert await ids("/queue/root.b/applications/active?status=New") == ["fresh"]
    (refused,) = await core.get(f"{IN}/applications/rejected")
    assert refused["rejectedMessage"] == core.rejections()["refused"]
    (done,) = await core.get(f"{IN}/applications/completed")
    assert done["resourceHistory"] == {"resourceUsage": {"m5.large": {"vcore": 40_000}}}
    assert done["finishedTime"] == done["stateLog"][-1]["time"]


async def test_nodes_keep_other_schedulers_pods_apart(core):
    (node,) = await core.get(f"{IN}/nodes")
    assert node == await core.get(f"{IN}/node/n1")
    assert (node["allocated"], node["occupied"]) == ({"vcore": 4000}, {"vcore": 1000})
    assert (node["available"]["vcore"], node["utilized"]) == (3000, {"vcore": 50})
    assert [each["allocationKey"] for each in node["foreignAllocations"]] == ["daemon"]
    (partition,) = await core.get("/ws/v1/scheduler/node-utilizations")
    buckets = {each["type"]: each["utilization"] for each in partition["utilizations"]}
    assert buckets["vcore"][4] == {"bucketName": "40-50%", "numOfNodes": 1, "nodeNames": ["n1"]}
    assert buckets["memory"][0]["numOfNodes"] == 1


async def test_usage_by_user_and_by_group(core):
    share = {"resourceUsage": {"vcore": 4000}, "runningApplications": ["train"]}
    leaf = {"queuePath": "root.a", **share, "maxResources": {"vcore": 4000}}
    ann = {
        "userName": "ann",
        "groups": {"train": "lab"},
        "queues": {"queuePath": "root", **share, "children": [leaf]},
    }
    assert await core.get(f"{IN}/usage/users") == [ann]
    assert await core.get(f"{IN}/usage/user/ann") == ann
    lab = await core.get(f"{IN}/usage/group/lab")
    assert lab["applications"] == ["train"]
    assert lab["queues"]["children"][0]["maxApplications"] == 5


async def test_the_config_can_be_loaded_again():
    rule = {"name": "tag", "value": "namespace", "filter": {"type": "deny", "users": ["bob"]}}
    queue = {"name": "q", "resources": {"max": {"vcore": "1500m", "Big/Gpu": 2}}}
    async with Watched([queue], placementrules=[rule]).serving() as core:
        again = parse_config(await core.get("/ws/v1/config"))
        assert replace(again, text="", checksum="") == replace(
            core.engine.config, text="", checksum=""
        )
        as_json = await core.get("/ws/v1/config", headers={"Accept": "application/json"})
        assert as_json["Partitions"][0]["Queues"][0]["Queues"][0]["Name"] == "q"
        shown, recovery = await core.get(f"{IN}/placementrules")
        assert shown["parameters"] == {"create": "false", "tagName": "namespace"}
        assert (shown["filter"]["type"], recovery["name"]) == ("deny", "recovery")


async def test_validate_conf_gives_the_cause_and_applies_nothing(core):
    async def validate(text):
        async with core.http.post("/ws/v1/validate-conf", data=text) as response:
            return await response.json()

    good = "partitions: [{name: default, queues: [{name: root}]}]"
    assert await validate(good) == {"allowed": True}
    assert "did you mean 'queues'" in (await validate(good.replace("queues", "qeues")))["reason"]
    assert "larger" in (await validate("#" * (5 << 20)))["reason"]
    assert "root.a" in core.s.partition.queues


async def test_events_come_in_batches_with_the_interfaces_numbers(core):
    core.release("train-0")
    core.send(cmd.RemoveNode("n1"))
    batch = await core.get("/ws/v1/events/batch")
    records = batch["EventRecords"]
    assert (batch["LowestID"], batch["HighestID"]) == (0, len(records) - 1)
    seen = [
        (r["type"], r["objectID"], r.get("eventChangeDetail"), r.get("referenceID"))
        for r in records
    ]
    for expected in [
        (3, "n1", None, None),
        (2, "train", 203, None),
        (2, "train", 200, "train-0"),
        (1, "train-2", None, "train"),
        (2, "train", 500, "train-0"),
        (3, "n1", 300, None),
    ]:
        assert expected in seen
    assert records[0]["resource"]["resources"]["vcore"] == {"value": 8000}
    assert (await core.get("/ws/v1/events/batch?start=2&count=3"))["EventRecords"] == records[2:5]


async def test_the_event_stream_follows_what_happens(core):
    async with core.http.get("/ws/v1/events/stream") as response:
        assert "InstanceUUID" in json.loads(await response.content.readline())
        core.app("later", "root.b")
        assert json.loads(await response.content.readline())["objectID"] == "later"


async def test_history_has_the_totals_as_strings(core):
    assert (await core.get("/ws/v1/history/apps"))[0]["totalApplications"] == "1"
    assert (await core.get("/ws/v1/history/containers"))[0]["totalContainers"] == "2"


async def test_names_with_markup_and_slashes_stay_data(core):
    core.app(HOSTILE, "root.b")
    assert (await core.get(f"{IN}/queue/root.b/applications"))[0]["applicationID"] == HOSTILE
    core.app("team/job", "root.b")
    assert (await core.get(f"{IN}/application/team/job"))["applicationID"] == "team/job"


async def test_errors_have_yunikorns_form(core):
    for path, status, message in [
        ("/ws/v1/partition/none/queues", 404, "Partition not found"),
        (f"{IN}/queue/root.x", 404, "Queue not found"),
        (f"{IN}/node/x", 404, "Node not found"),
        (f"{IN}/queue/root.b/application/train", 404, "Application not found"),
        (f"{IN}/usage/user/x", 404, "User not found"),
        (f"{IN}/applications/odd", 400, "active, rejected, completed"),
        (f"{IN}/applications/active?status=odd", 400, "accepted"),
        ("/ws/v1/events/batch?count=-1", 400, "whole number"),
        ("/ws/v1/events/batch?count=0", 400, "at least 1"),
    ]:
        error = await core.get(path, status)
        assert error["status_code"] == status
        assert message in error["message"]
