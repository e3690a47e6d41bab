"""A pod with no application label belongs to its top controller, and a bare pod to itself."""

from tests.e2e.shim.helpers import task_group_pod
from tests.support import job, pod, pod_spec


def owned(manifest, owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    manifest["metadata"]["ownerReferences"] = [reference | {"controller": True}]
    return manifest


def absent(kind, name, version="example.com/v1"):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "uid": name}}


def apps(kind, name):
    template = {"metadata": {"labels": {"a": "b"}}, "spec": pod_spec(restartPolicy="Always")}
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


async def test_pods_belong_to_their_top_controller_and_count_as_in_yunikorn(api, scripted):
    web = await api.create(apps("Deployment", "web"))
    owners = {
        "old": await api.create(owned(apps("ReplicaSet", "web-1"), web)),
        "new": await api.create(owned(apps("ReplicaSet", "web-2"), web)),
        "plain": await api.create(job("train")),
        "timed": await api.create(owned(job("nightly-1"), absent("CronJob", "nightly"))),
        "custom": absent("RayCluster", "ray"),
        "namesake": absent("ReplicaSet", "web-1", "apps/v1"),
    }
    await api.create_all([pod("bare"), *(owned(pod(name), by) for name, by in owners.items())])
    await scripted.start_shim()
    found = {name: await scripted.application_of(name) for name in ("bare", *owners)}
    assert {name: f"{each.kind} {each.name}" for name, each in found.items()} == {
        "bare": "Pod default/bare",
        "old": "Deployment default/web",
        "new": "Deployment default/web",
        "plain": "Job default/train",
        "timed": "CronJob default/nightly",
        "custom": "RayCluster default/ray",
        "namesake": "ReplicaSet default/web-1",
    }
    assert len(scripted.applications) == 6
    assert {each.counts_as for each in found.values()} == {"moorage-default-autogen"}

    await api.delete("Pod", "bare")
    await scripted.until(lambda: found["bare"].id not in scripted.applications)


async def test_labels_queues_and_task_groups_still_decide(api, scripted):
    owner = absent("Job", "j")
    labels = {"named": {"applicationId": "mine"}, "a": {"queue": "a"}, "b": {"queue": "b"}}
    await api.create_all(owned(pod(name, labels=each), owner) for name, each in labels.items())
    await api.create_all(task_group_pod(name, "", members=2) for name in ("m0", "m1"))
    await scripted.start_shim()
    named, a, b, m0, m1 = [await scripted.application_of(name) for name in (*labels, "m0", "m1")]
    assert (named.id, named.counts_as) == ("mine", "")
    assert (a.queue, b.queue, a.counts_as != b.counts_as) == ("a", "b", True)
    assert m0.id == m1.id == m0.counts_as == "moorage-default-autogen"


async def test_owners_that_own_each_other_stop_nothing(api, scripted):
    first = await api.create(job("first"))
    second = await api.create(owned(job("second"), first))
    await api.patch("Job", "first", owned({"metadata": {}}, second))
    await api.create(owned(pod("p"), first))
    await scripted.start_shim()
    assert (await scripted.application_of("p")).kind == "Job"
