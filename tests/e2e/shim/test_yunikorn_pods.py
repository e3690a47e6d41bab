"""Pods, namespaces and the ConfigMap, as a YuniKorn user has them."""

import json

from tests.e2e.shim.helpers import (
    config_map,
    daemon_pod,
    daemon_set,
    event,
    placed,
    queue_file,
    rest,
    waits,
)
from tests.support import bound, condition, eventually, namespace, node, pod

DOMAIN = "yunikorn.apache.org/"


async def test_a_namespace_quota_holds_pods_without_calling_them_unschedulable(api, moorage):
    quota = {DOMAIN + "namespace.quota": '{"cpu": "1"}', DOMAIN + "namespace.maxApps": "few"}
    await api.create_all([node("a"), namespace("team", annotations=quota)])
    pair = await moorage.pair("--scheduler-name", "yunikorn")
    user = {DOMAIN + "user.info": json.dumps({"user": "mia", "groups": ["ml"]})}
    for name in ("driver", "executor"):
        extra = {"labels": {"spark-app-selector": "spark-1"}, "annotations": user}
        await api.create(pod(name, namespace="team", schedulerName="yunikorn", **extra))
    await bound(api, "driver", "team")
    assert "root.team" in await waits(api, "executor", "WaitingForQuota", "team")
    assert "maxApps" in await event(api, "team", "InvalidQuota")
    [app] = await rest(pair, "/partition/default/applications/active")
    assert (app["applicationID"], app["queueName"], app["user"]) == ("spark-1", "root.team", "mia")
    more = {DOMAIN + "namespace.quota": '{"cpu": "2"}'}
    await api.patch("Namespace", "team", {"metadata": {"annotations": more}})
    await bound(api, "executor", "team")


async def test_the_config_map_reloads_and_a_bad_edit_leaves_the_old_file(api, moorage):
    async def edit(text):
        await api.patch("ConfigMap", "yunikorn-configs", config_map(text))

    await api.create_all([node("a", cpu=3), config_map(queue_file({"name": "old"}))])
    await api.create(pod("new", labels={"queue": "root.new"}))
    await api.create(pod("stray", cpu=2, labels={"queue": "root.gone"}, nodeName="a"))
    core = await moorage.core()
    await moorage.shim(core)
    assert "refused" in await waits(api, "new", "ApplicationRejected")
    await edit(queue_file({"name": "new", "resources": {"max": {"cpu": 2}}}))
    await bound(api, "new")
    await api.create(pod("more", labels={"queue": "root.new"}))
    await waits(api, "more", "Unschedulable")  # the pod of no queue takes its room too

    await edit(queue_file({"name": "new", "resourcez": {}}))
    assert "resourcez" in await event(api, "yunikorn-configs", "InvalidQueueFile")
    address = core.grpc_address
    core.kill()
    await moorage.core("--listen", address)
    await api.create(pod("large", cpu=3, labels={"queue": "root.new"}))
    assert "root.new" in await waits(api, "large", "WaitingForQuota")


async def test_a_daemon_set_pod_evicts_gracefully_and_spares_a_budget(api, moorage, kubelet):
    kubelet.hold_terminations()
    await api.create_all([node("a", cpu=2), node("b", cpu=2)])
    await api.create(pod("victim", nodeName="a", terminationGracePeriodSeconds=77))
    await api.create(pod("guarded", nodeName="a", labels={"app": "db"}))
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}
    head = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "db"}}
    await api.create({**head, "spec": budget})
    await api.create(daemon_pod("daemon", await api.create(daemon_set("logs")), "a"))
    await moorage.pair()

    assert await event(api, "victim", "Preempted")
    victim = await api.get("Pod", "victim")
    assert victim["metadata"]["deletionGracePeriodSeconds"] == 77
    assert condition(victim, "DisruptionTarget")["reason"] == "PreemptionByScheduler"

    async def nominated():
        return (await api.get("Pod", "daemon"))["status"].get("nominatedNodeName")

    assert await eventually(nominated) == "a"
    assert "daemon" not in await api.placements()
    kubelet.release_terminations()
    await bound(api, "daemon")
    assert await placed(api, 2) == {"guarded": "a", "daemon": "a"}
