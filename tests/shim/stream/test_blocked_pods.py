"""The shim keeps no pod back: one that cannot be scheduled yet goes to the core with its cause."""

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_api.v1.constraints_pb2 import VolumeChoice
from moorage_shim.translate.pods import MAX_RUNTIME
from tests.e2e.shim.helpers import group_pod, install_pod_groups, pod_group, waits
from tests.support import condition, node, pod


async def cause(scripted, name):
    ask = await scripted.ask(name, lambda ask: ask.blocked)
    assert not ask.application
    return ask.blocked


async def test_each_cause_reaches_the_core_and_is_lifted(api, scripted):
    await install_pod_groups(api)
    await api.create(pod("gated", cpu=3, schedulingGates=[{"name": "example.com/data"}]))
    await api.create(group_pod("member", "g"))
    await api.create(pod("misspelt", annotations={MAX_RUNTIME: "soon"}))
    await api.create(pod("not-ours", schedulerName="another", schedulingGates=[{"name": "a"}]))
    await scripted.start_shim()
    assert "example.com/data" in await cause(scripted, "gated")
    assert scripted.shapes[(await scripted.ask("gated")).shape].requests["cpu"] == 3000
    assert await cause(scripted, "member") == await waits(api, "member", "WaitingForGang")
    assert await cause(scripted, "misspelt") == await waits(api, "misspelt", "Unschedulable")
    assert condition(await api.get("Pod", "gated"), "PodScheduled")["reason"] == "SchedulingGated"
    assert (len(scripted.asks), scripted.applications) == (3, {})

    await api.patch("Pod", "gated", {"spec": {"schedulingGates": None}})
    await api.create(pod_group("g", 2))
    await api.delete("Pod", "misspelt")
    for name in ("gated", "member"):
        await scripted.ask(name, lambda ask: ask.application and not ask.blocked)
    await scripted.until(lambda: len(scripted.asks) == 2)


async def test_a_refused_pod_stays_blocked_while_it_is_offered_again(api, scripted):
    scripted.place = lambda application: None
    await api.create(pod("p"))
    await scripted.start_shim()
    assert await cause(scripted, "p") == await waits(api, "p", "ApplicationRejected")

    reloaded = pb.Decision(config_applied=pb.ConfigApplied())
    scripted.commands.clear()
    scripted.decide(reloaded)
    await scripted.until(lambda: scripted.sent("add_application"))
    assert not scripted.sent("put_ask")

    scripted.place = lambda application: "root.a"
    await scripted.until(lambda: scripted.decide(reloaded) or scripted.applications)
    await scripted.application_of("p")


async def test_a_pod_that_waits_for_its_volume_says_so_until_the_bind_ends(api, scripted):
    a = await api.create(node("a"))
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    head = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}}
    uid = (await api.create(head | {"spec": spec}))["metadata"]["uid"]
    await api.create(pod("p"))
    await scripted.start_shim()
    await scripted.bind(
        a, "p", volumes=[VolumeChoice(namespace="default", claim="data", claim_uid=uid)]
    )
    ask = await scripted.ask("p", lambda ask: ask.blocked)
    assert (ask.node, bool(ask.application), "claim data" in ask.blocked) == ("a", True, True)

    async def node_is_selected():
        return (await api.get("PersistentVolumeClaim", "data"))["metadata"].get("annotations")

    await scripted.until(node_is_selected)
    await api.patch("PersistentVolumeClaim", "data", {"metadata": {"annotations": None}})
    await scripted.ask("p", lambda ask: not (ask.blocked or ask.node))
    assert scripted.sent("bind_failed")
