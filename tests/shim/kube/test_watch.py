import asyncio
import json

import pytest
from msgspec import Raw

from moorage_shim.kube import watch
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import ApiError, WritesStoppedError
from moorage_shim.kube.meta import Fields, Kind, Object
from moorage_shim.kube.objects import NAMESPACES, PODS, Pod
from moorage_shim.kube.watch import Watch
from tests.support import eventually, namespace, pod


@pytest.fixture
async def client(proxy):
    async with KubeClient.from_kubeconfig(proxy.kubeconfig) as opened:
        yield opened


def recorder(changes):
    return lambda *pair: changes.append(tuple(each and each.metadata.uid for each in pair))


async def test_a_long_list_is_read_in_pages(api, client, proxy, background, monkeypatch):
    monkeypatch.setattr(watch, "PAGE_SIZE", 2)
    await api.create_all(pod(f"p{i}") for i in range(5))
    pods = Watch(client, PODS, Pod, recorder([]))
    background(pods.run())
    await pods.synced.wait()
    assert sorted(pods.objects) == [f"default/p{i}" for i in range(5)]
    assert len(proxy.seen("limit=2")) == 3


async def test_a_dropped_watch_resumes_without_a_list(api, client, proxy, background):
    pods = Watch(client, PODS, Pod, recorder(changes := []))
    background(pods.run())
    await pods.synced.wait()
    first = await api.create(pod("first"))
    await eventually(lambda: changes)
    proxy.cut_watches()
    second = await api.create(pod("second"))
    await eventually(lambda: len(changes) == 2)
    assert changes == [(None, first["metadata"]["uid"]), (None, second["metadata"]["uid"])]
    assert len(proxy.seen("limit=")) == 1


async def test_after_410_only_the_differences_are_reported(api, client, proxy, background):
    uids = {n: (await api.create(pod(n)))["metadata"]["uid"] for n in ("same", "gone", "again")}
    down = proxy.hold("watch=1", times=1)
    pods = Watch(client, PODS, Pod, recorder(changes := []))
    background(pods.run())
    await down.reached.wait()
    changes.clear()
    await api.delete("Pod", "gone")
    await api.delete("Pod", "again")
    again = (await api.create(pod("again")))["metadata"]["uid"]
    down.expire()
    await eventually(lambda: len(changes) == 3)
    assert changes == [(uids["again"], None), (None, again), (uids["gone"], None)]


async def test_a_listener_can_tell_since_when_a_removal_was_missed(api, client, proxy, background):
    await api.create_all(map(pod, ("gone", "again", "later")))
    down, missed = proxy.hold("watch=1", times=1), []
    pods = Watch(client, PODS, Pod, lambda _, new: new or missed.append(pods.missed_since))
    background(pods.run())
    await down.reached.wait()
    heard = pods.heard_at
    await api.delete("Pod", "gone")
    await api.delete("Pod", "again")
    await api.create(pod("again"))
    down.expire()
    await eventually(lambda: len(missed) == 2)
    await api.delete("Pod", "later")
    await eventually(lambda: len(missed) == 3)
    assert missed == [heard, heard, float("inf")]


class Size(Fields):
    size: int


class Widget(Object):
    spec: Size | None = None


async def test_a_kind_may_appear_later_and_one_odd_object_hides_no_other(
    api, client, background, monkeypatch
):
    monkeypatch.setattr(watch, "ABSENT_KIND_SECONDS", 0.1)
    kind = Kind("tests.moorage.io/v1", "widgets")
    widgets = Watch(client, kind, Widget, recorder([]), optional=True)
    background(widgets.run())
    await widgets.synced.wait()
    assert not widgets.served
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    await api.create(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "widgets.tests.moorage.io"},
            "spec": {
                "group": "tests.moorage.io",
                "scope": "Cluster",
                "names": {"plural": "widgets", "kind": "Widget"},
                "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
            },
        }
    )
    await eventually(lambda: widgets.served)
    for name, size in (("odd", "large"), ("plain", 3)):
        body = {"apiVersion": kind.api_version, "kind": "Widget", "metadata": {"name": name}}
        await api.create({**body, "spec": {"size": size}})
    await eventually(lambda: list(widgets.objects) == ["plain"])
    await api.delete("CustomResourceDefinition", "widgets.tests.moorage.io")
    await eventually(lambda: not widgets.served and not widgets.objects)


def deep_pod(name):
    """Any tenant may store this much nesting in any object."""
    fields = '{"f:a":' * 2000 + "{}" + "}" * 2000
    entry = {"manager": "m", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    manifest = pod(name, annotations={"brackets": '\\"]}[{'})
    manifest["metadata"]["managedFields"] = [entry | {"fieldsV1": "FIELDS"}]
    return Raw(json.dumps(manifest).replace('"FIELDS"', fields))


async def test_an_object_of_any_depth_is_read_and_hides_no_other(api, client, background):
    await api.create(pod("plain"))
    assert b'{"f:a":' * 2000 in await client.create(PODS.path("default"), deep_pod("listed"))
    pods = Watch(client, PODS, Pod, recorder([]))
    background(pods.run())
    try:
        await eventually(pods.synced.is_set, timeout=10)
        await client.create(PODS.path("default"), deep_pod("watched"))
        await eventually(lambda: len(pods.objects) == 3, timeout=10)
        assert pods.objects["default/watched"].metadata.annotations == {"brackets": '\\"]}[{'}
        assert pods.objects["default/listed"].spec.containers
    finally:
        await client.delete(PODS.path("default"))


async def test_an_object_that_trips_its_reader_stops_no_other(api, client, background):
    await api.create_all([pod("odd"), pod("plain")])
    seen = []

    def on_change(_, new):
        seen.append({"plain": "plain"}[new.metadata.name])

    background(Watch(client, PODS, Pod, on_change).run())
    await eventually(lambda: seen, timeout=10)


async def test_throttling_is_waited_out_and_a_server_error_is_not_repeated(api, client, proxy):
    proxy.fail("POST", 429, times=2)
    await client.create(NAMESPACES.path(), namespace("throttled"))
    assert await api.get("Namespace", "throttled")
    failure = proxy.fail("POST", 500)
    with pytest.raises(ApiError, match="injected 500"):
        await client.create(NAMESPACES.path(), namespace("unclear"))
    assert failure.hits == 1


async def test_a_write_that_is_being_retried_stops_when_the_gate_shuts(api, client, proxy):
    slow = proxy.hold("POST", times=1)
    write = asyncio.create_task(client.create(NAMESPACES.path(), namespace("late")))
    await slow.reached.wait()
    client.gate.close()
    slow.expire(429)
    with pytest.raises(WritesStoppedError):
        await write
    assert await api.get("Namespace", "late") is None
