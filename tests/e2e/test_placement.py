"""Placement rules through the running pair, on a real API server."""

import asyncio
import re
from pathlib import Path

import yaml

from tests.core.filters import manifests as m
from tests.core.filters.manifests import HOST, PREFERRED, ZONE, term
from tests.support import bound, eventually, namespace, never, node, pod, unschedulable

MANUAL = Path(__file__).parents[2] / "docs" / "placement.md"
CLAIM = "PersistentVolumeClaim"


async def selected_node(api, claim):
    return (await api.get(CLAIM, claim))["metadata"].get("annotations", {}).get(m.SELECTED_NODE)


async def test_per_term_affinity_by_annotation_and_by_default(api, moorage):
    example = yaml.safe_load(re.search(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1])
    affinity = example["spec"]["affinity"]
    await api.create_all(node(name, labels={ZONE: name[0]}) for name in ("e1", "e2", "w1"))
    await api.create_all(
        [
            pod("db", labels={"app": "db"}, nodeName="e1"),
            pod("cache", labels={"app": "cache"}, nodeName="e2"),
            pod("far-cache", labels={"app": "cache"}, nodeName="w1"),
            example,
            pod("plain", affinity=affinity),
            pod(
                "strict", affinity=affinity, annotations={"moorage.io/affinity-match": "all-terms"}
            ),
        ]
    )
    pair = await moorage.pair()
    assert await bound(api, "web") == "e2"
    assert "didn't match pod affinity" in (await unschedulable(api, "plain"))["message"]

    await asyncio.to_thread(pair.stop)
    await moorage.pair("--affinity-match", "per-term")
    assert await bound(api, "plain") == "e2"
    assert "strict" not in await api.placements()


async def test_what_cannot_be_placed_as_written_stays_pending_and_says_so(api, moorage):
    await api.create(node("a"))
    await moorage.pair()
    await api.create(pod("dra", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}]))
    await api.create(pod("typo", annotations={"moorage.io/affinity-match": "perterm"}))
    assert 'resourceclaim "gpu" not found' in (await unschedulable(api, "dra"))["message"]
    assert "unknown value 'perterm'" in (await unschedulable(api, "typo"))["message"]
    await api.patch("Pod", "typo", {"metadata": {"annotations": None}})
    assert await bound(api, "typo") == "a"


async def test_labels_of_pods_and_namespaces_wake_a_pending_pod(api, moorage):
    await api.create_all([node("a"), node("b"), namespace("shop")])
    await api.create(pod("db", namespace="shop", nodeName="b"))
    await moorage.pair()
    db = term(HOST, app="db")
    in_gold = db | {"namespaceSelector": {"matchLabels": {"tier": "gold"}}}
    await api.create(pod("by-name", affinity=m.near(db | {"namespaces": ["shop"]})))
    await api.create(pod("by-label", affinity=m.near(in_gold)))
    await unschedulable(api, "by-name")
    await unschedulable(api, "by-label")

    await api.patch("Pod", "db", {"metadata": {"labels": {"app": "db"}}}, "shop")
    assert await bound(api, "by-name") == "b"
    assert "by-label" not in await api.placements()
    await api.patch("Namespace", "shop", {"metadata": {"labels": {"tier": "gold"}}})
    assert await bound(api, "by-label") == "b"


async def test_preferences_come_before_the_node_order(api, moorage):
    shunned = [{"key": "draining", "effect": "PreferNoSchedule"}]
    await api.create_all([node("empty", taints=shunned), node("busy"), node("busiest")])
    await api.create_all([pod("x", nodeName="busy"), pod("y", cpu=3, nodeName="busiest")])
    await moorage.pair()
    liking = {
        "weight": 1,
        "preference": {"matchExpressions": [m.expression(HOST, "In", "busiest")]},
    }
    await api.create(pod("plain"))
    assert await bound(api, "plain") == "busy"
    await api.create(pod("choosy", affinity={"nodeAffinity": {PREFERRED: [liking]}}))
    assert await bound(api, "choosy") == "busiest"


async def test_a_pod_is_bound_only_after_its_claims_and_a_failed_provisioning_is_retried(
    control_plane, api, moorage
):
    control_plane.start_controllers("persistentvolume-binder")
    await api.create_all([node("a"), node("b"), m.storage_class("cloud")])
    await api.create_all([m.storage_class("local", m.NO_PROVISIONER), m.claim("logs", "cloud")])
    await api.create_all([m.volume("disk", "local", host="b"), m.claim("data", "local")])
    await moorage.pair()
    await api.create(pod("p", volumes=m.mounts("data", "logs")))

    assert await eventually(lambda: selected_node(api, "logs")) == "b"
    await api.patch(CLAIM, "logs", {"metadata": {"annotations": {m.SELECTED_NODE: None}}})
    assert await eventually(lambda: selected_node(api, "logs")) == "b"
    await never(api.placements, 0.3)

    uid = (await api.get(CLAIM, "logs"))["metadata"]["uid"]
    reference = {"namespace": "default", "name": "logs", "uid": uid}
    await api.create(m.volume("made", "cloud", host="b", claimRef=reference))
    assert await bound(api, "p") == "b"
    volumes = {c["spec"].get("volumeName") for c in await api.list_all(CLAIM)}
    assert volumes == {"disk", "made"}


async def test_an_ephemeral_volume_waits_for_its_claim_and_then_for_capacity(
    control_plane, api, moorage
):
    reporting = m.storage("CSIDriver", m.DRIVER, spec={"storageCapacity": True})
    await api.create_all([node("a"), node("b"), reporting, m.storage_class("cloud")])
    await api.create(m.capacity("small", "cloud", {HOST: "a"}, capacity="1Mi"))
    template = {"volumeClaimTemplate": {"spec": m.claim("", "cloud")["spec"]}}
    await api.create(pod("p", volumes=[{"name": "scratch", "ephemeral": template}]))
    await moorage.pair()
    assert "waiting for ephemeral volume" in (await unschedulable(api, "p"))["message"]

    async def lacks_storage():
        return "enough free storage" in (await unschedulable(api, "p"))["message"]

    control_plane.start_controllers("ephemeral-volume")
    await eventually(lacks_storage)
    await api.create(m.capacity("large", "cloud", {HOST: "b"}, capacity="1Ti"))
    assert await eventually(lambda: selected_node(api, "p-scratch")) == "b"
