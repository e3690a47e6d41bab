"""What the core is told of a gang's minimum and of its finished members."""

import copy
import json
import re

import pytest

from moorage_cli.cluster.crds import install
from tests.e2e.shim.helpers import group_pod, install_pod_groups, pod_group, task_group_pod, waits
from tests.support import bound, node, pod
from tests.support.crds import JOB_SET

READ = "GET .*/podgroups/g$"


@pytest.fixture
async def a(api):
    await install_pod_groups(api)
    return await api.create(node("a"))


async def end(api, name, phase="Succeeded"):
    await api.patch("Pod", name, {"status": {"phase": phase}}, subresource="status")


async def test_no_member_is_bound_by_a_minimum_that_has_changed_unseen(api, scripted, proxy, a):
    await api.create_all([pod_group("g", 2), *(group_pod(f"m{i}", "g") for i in range(4))])
    proxy.hold("/podgroups\\?.*watch=1")
    await scripted.start_shim()
    await scripted.bind(a, "m0", "m1")
    await bound(api, "m0")
    await bound(api, "m1")
    assert len(proxy.seen(READ)) == 1

    await api.patch("PodGroup", "g", {"spec": {"minMember": 4}})
    await scripted.bind(a, "m2")
    await scripted.until(lambda: scripted.sent("bind_failed"))
    await scripted.until(lambda: scripted.applications["g"].gang.min_members == 4)
    assert not proxy.seen("/m2/binding")
    await scripted.bind(a, "m2", "m3")
    await bound(api, "m2")


async def test_a_decision_that_crossed_a_new_minimum_is_given_back(api, scripted, proxy, a):
    await api.create_all([pod_group("g", 1), group_pod("m", "g")])
    await scripted.start_shim()
    scripted.applying.clear()
    await api.patch("PodGroup", "g", {"spec": {"minMember": 2}})
    await scripted.until(lambda: scripted.sent("update_application"))
    await scripted.bind(a, "m")
    scripted.applying.set()
    await scripted.until(lambda: scripted.sent("bind_failed"))
    assert not proxy.seen("/binding")


async def test_a_group_that_cannot_be_read_binds_nothing_and_says_why(api, scripted, proxy, a):
    await api.create_all([pod_group("g", 1), group_pod("m", "g")])
    proxy.fail(READ, 500)
    await scripted.start_shim()
    await scripted.bind(a, "m")
    assert "cannot read PodGroup g" in await waits(api, "m", "SchedulerError")


async def test_other_pods_do_not_wait_for_groups_that_cannot_be_listed(api, scripted, proxy, a):
    proxy.fail("/podgroups\\?", 500)
    await api.create(pod("plain"))
    await scripted.start_shim()
    await scripted.application_of("plain")


async def test_finished_members_outlast_their_application_and_a_restart(api, scripted, a):
    await api.create(pod_group("g", 4))
    names = ("done", "failed", "evicted")
    await api.create_all(group_pod(name, "g", nodeName="a") for name in names)
    await api.create_all(task_group_pod(n, "job", members=2, nodeName="a") for n in ("t0", "t1"))
    await scripted.start_shim()
    keys = {(await scripted.ask(name)).key: name for name in names}
    await api.request("DELETE", "/api/v1/namespaces/default/pods/evicted", {})
    for name, phase in zip(names, ("Succeeded", "Failed", "Succeeded"), strict=True):
        await end(api, name, phase)
    await scripted.until(lambda: "g" not in scripted.applications)
    replaced = {keys[each.key]: each.replace for each in scripted.sent("release_ask")}
    assert replaced == {"done": False, "failed": True, "evicted": True}
    await api.create(group_pod("retry", "g"))
    assert (await scripted.application_of("retry")).gang.finished == {"": 1}

    await scripted.stop_shim()
    await end(api, "t0")
    await scripted.start_shim()
    assert (await scripted.application_of("retry")).gang.finished == {"": 1}
    assert (await scripted.application_of("t1")).gang.finished == {"workers": 1}
    for name in ("done", "retry"):
        await api.delete("Pod", name)
    await api.create(group_pod("last", "g"))
    assert not (await scripted.application_of("last")).gang.finished


async def test_an_earlier_job_of_the_same_group_counts_for_nothing(api, scripted, proxy, a):
    def of_job(name, job, **spec):
        member = group_pod(name, "g", **spec)
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job}
        member["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        return member

    # The next run's pods come a day later, as far as the shim can tell.
    later = rb'("name":"next".*?"creationTimestamp":")\d{4}'
    proxy.rewrite = lambda body: re.sub(later, rb"\g<1>2999", body)
    await api.create(pod_group("g", 2))
    await api.create(of_job("earlier", "monday", nodeName="a"))
    await end(api, "earlier")
    await api.create(of_job("next", "tuesday"))
    await scripted.start_shim()
    assert not (await scripted.application_of("next")).gang.finished


@pytest.fixture
async def native(api, proxy):
    """Creates one of Kubernetes' own groups. This API server has none, so CRDs stand in."""
    group, plurals = "tests.moorage.io", {"v1alpha1": "workloads", "v1alpha2": "podgroups"}
    proxy.reroute = lambda path: re.sub(
        r"scheduling.k8s.io/(v1alpha[12])(.*/)(workloads|podgroups)",
        rf"\1.{group}/\1\2native\3",
        path,
    )
    crds = [copy.deepcopy(JOB_SET) for _ in plurals]
    for crd, (version, plural) in zip(crds, plurals.items(), strict=True):
        names = {"kind": f"Native{version}", "plural": f"native{plural}"}
        crd["metadata"]["name"] = f"native{plural}.{version}.{group}"
        crd["spec"] |= {"group": f"{version}.{group}", "names": names}
        crd["spec"]["versions"][0]["name"] = version
    await install(api, *crds)

    async def create(version, name, spec):
        head = {"apiVersion": f"{version}.{group}/{version}", "kind": f"Native{version}"}
        await api.create(head | {"metadata": {"name": name}, "spec": spec})

    return create


async def test_kubernetes_own_groups_are_gangs_of_min_count(api, native, scripted, proxy, a):
    """The API server drops the pods' new fields, so the proxy puts them in for `hostname`."""
    workers = {"name": "w", "podGroup": "workers"}
    fields = {
        "gang": {"schedulingGroup": {"podGroupName": "g"}},
        "basic": {"schedulingGroup": {"podGroupName": "b"}},
        "first": {"workloadRef": workers | {"podGroupReplicaKey": "0"}},
        "second": {"workloadRef": workers | {"podGroupReplicaKey": "1"}},
        "stray": {"workloadRef": {"name": "w", "podGroup": "none"}},
    }
    proxy.rewrite = lambda body: re.sub(
        rb'"hostname":"(\w+)"', lambda m: json.dumps(fields[m[1].decode()])[1:-1].encode(), body
    )
    parts = [{"name": "workers", "policy": {"gang": {"minCount": 2}}}]
    await native("v1alpha2", "g", {"schedulingPolicy": {"gang": {"minCount": 3}}})
    await native("v1alpha2", "b", {"schedulingPolicy": {"basic": {}}})
    await native("v1alpha1", "w", {"podGroups": parts})
    await api.create_all(pod(name, hostname=name) for name in fields)
    await scripted.start_shim()
    found = [await scripted.application_of(name) for name in list(fields)[:4]]
    minimums = {each.id: each.gang.min_members for each in found}
    assert minimums == {"g": 3, "b": 0, "w-workers-0": 2, "w-workers-1": 2}
    assert "pod group none of Workload w" in await waits(api, "stray", "WaitingForGang")
    await scripted.bind(a, "gang")
    await bound(api, "gang")
    assert proxy.seen("v1alpha2/namespaces/default/podgroups/g$")
