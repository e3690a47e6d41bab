"""Only a pod that a real DaemonSet lacks may evict others, and only as that DaemonSet's would."""

import pytest

from moorage_shim.cluster import Cluster
from moorage_shim.kube.client import KubeClient
from moorage_shim.stream.changes import Changes
from tests.e2e.shim.helpers import daemon_pod, daemon_set
from tests.support import eventually, namespace, node, pod


@pytest.fixture
async def cluster(control_plane, background):
    async with KubeClient.from_kubeconfig(control_plane.kubeconfig) as client:
        watched = Cluster(client)
        for watch in watched.watches():
            background(watch.run())
        yield watched


async def seen(api, cluster, manifest):
    uid = (await api.create(manifest))["metadata"]["uid"]
    return await eventually(lambda: cluster.pods.get(uid), interval=0.005)


async def test_a_pod_gains_nothing_by_naming_a_daemon_set(api, cluster):
    here = {"labels": {"pool": "gpu"}}
    taints = [{"key": "reserved", "effect": "NoSchedule"}]
    high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 9}
    await api.create_all([high | {"metadata": {"name": "high"}}, namespace("other")])
    await api.create_all(node(name, **here) for name in ("free", "taken"))
    await api.create_all([node("elsewhere"), node("tainted", taints=taints, **here)])
    real = await api.create(daemon_set("logs", nodeSelector=here["labels"]))
    await eventually(lambda: len(cluster.nodes.objects) == 4 and cluster.daemons.watch.objects)
    await seen(api, cluster, daemon_pod("runs", real, "taken", nodeName="taken"))
    port = pod("")["spec"]["containers"][0] | {"ports": [{"containerPort": 80, "hostPort": 80}]}
    forgeries = [
        daemon_pod("invented", {"metadata": {"name": "logs", "uid": "1"}}, "free"),
        daemon_pod("other-namespace", real, "free", namespace="other"),
        daemon_pod("larger", real, "free", cpu=4),
        daemon_pod("more-urgent", real, "free", priorityClassName="high"),
        daemon_pod("with-a-port", real, "free", containers=[port]),
        daemon_pod("second", real, "taken"),
        daemon_pod("unselected", real, "elsewhere"),
        daemon_pod("untolerated", real, "tainted", tolerations=[{"operator": "Exists"}]),
    ]
    for forgery in forgeries:
        forged = await seen(api, cluster, forgery)
        assert cluster.daemons.required_node(forged) == "", forged.metadata.name
        await api.delete("Pod", forged.metadata.name, forged.metadata.namespace)
    genuine = await seen(api, cluster, daemon_pod("genuine", real, "free"))
    assert cluster.daemons.required_node(genuine) == "free"


async def test_a_real_pod_gets_the_right_whichever_watch_is_first_and_whatever_was_added_to_it(
    api, cluster
):
    real = await api.create(daemon_set("logs"))
    await eventually(lambda: cluster.daemons.watch.objects)
    waiting = await seen(api, cluster, daemon_pod("with-sidecar", real, "a", cpu=2))
    for cause in (node("a"), daemon_pod("sibling", real, "b", cpu=2, nodeName="b")):
        assert cluster.daemons.required_node(waiting) == ""
        cluster.changes = Changes()
        await api.create(cause)
        await eventually(lambda: waiting.metadata.uid in cluster.changes.pods, timeout=10)
    assert cluster.daemons.required_node(waiting) == "a"


@pytest.mark.parametrize(("surge", "required"), [(1, "a"), (0, "")])
async def test_an_update_with_a_surge_may_make_room_beside_the_old_pod(
    api, cluster, surge, required
):
    manifest = daemon_set("logs")
    manifest["spec"]["updateStrategy"] = {
        "rollingUpdate": {"maxSurge": surge, "maxUnavailable": 1 - surge}
    }
    await api.create(node("a"))
    real = await api.create(manifest)
    await eventually(lambda: cluster.nodes.objects and cluster.daemons.watch.objects)
    outdated = {"pod-template-generation": "0"}
    await seen(api, cluster, daemon_pod("old", real, "a", nodeName="a", labels=outdated))
    new = await seen(api, cluster, daemon_pod("new", real, "a"))
    assert cluster.daemons.required_node(new) == required
