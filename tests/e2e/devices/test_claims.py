"""ResourceClaims on a real API server, with the real controller making and deallocating them."""

import asyncio
import csv
import json

import pytest

from moorage_cli.cluster import devices, objects
from moorage_cli.cluster.devices import DRIVER, claim, claim_template, from_template, gpu_slice
from tests.shim.proxy import proxy
from tests.support import (
    GPU,
    bound,
    condition,
    eventually,
    job,
    never,
    node,
    pod,
    run_moorage,
    unschedulable,
)
from tests.support.crds import install_crds

__all__ = ["proxy"]

CLAIM = "ResourceClaim"


@pytest.fixture(autouse=True)
async def cluster(control_plane, api):
    await api.create_all([devices.gpu_class(), claim_template("one"), node("a", cpu=64)])


@pytest.fixture
def controllers(control_plane):
    control_plane.start_controllers(devices.CLAIM_CONTROLLER, "job", "garbagecollector")


def naming(name):
    return {"resourceClaims": [{"name": "gpu", "resourceClaimName": name}]}


async def results(api, name):
    status = (await api.get(CLAIM, name))["status"]
    return status.get("allocation", {}).get("devices", {}).get("results", [])


async def given(api):
    """Each result of each claim, as its pool and device."""
    claims = [each["metadata"]["name"] for each in await api.list_all(CLAIM)]
    return sorted([(r["pool"], r["device"]) for name in claims for r in await results(api, name)])


async def test_a_pod_is_bound_only_once_its_binding_conditions_hold(api, moorage):
    conditions = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]}
    await api.create_all([gpu_slice("a", 1, **conditions), claim("c"), pod("p", **naming("c"))])
    pair = await moorage.pair()

    async def report(kind):
        state = {"type": kind, "status": "True", "reason": "R", "message": "by the driver"}
        state["lastTransitionTime"] = "2026-01-01T00:00:00Z"
        device = {"driver": DRIVER, "pool": "a", "device": "gpu-0", "conditions": [state]}
        await api.patch(CLAIM, "c", {"status": {"devices": [device]}}, subresource="status")

    [result] = await eventually(lambda: results(api, "c"))
    assert result["bindingConditions"] == ["Attached"]
    await never(api.placements, 0.5)
    said = await asyncio.to_thread(run_moorage, "explain", "p", "--core", pair.grpc_address)
    assert "waits for the devices of claim c" in said.stdout

    await report("Broken")
    assert "gpu-0 reports Broken: by the driver" in (await unschedulable(api, "p"))["message"]

    async def allocated_afresh():
        return await results(api, "c") and "devices" not in (await api.get(CLAIM, "c"))["status"]

    await eventually(allocated_afresh)
    assert not await api.placements()
    await report("Attached")
    assert await bound(api, "p") == "a"


@pytest.fixture
async def deallocated_afterwards(api, controllers):
    """No patch gets past a config that is not compact JSON, so only the controller can clean up."""
    yield
    for kind in ("Pod", CLAIM):
        for each in await api.list_all(kind):
            await api.delete(kind, each["metadata"]["name"])

    async def none_is_left():
        return not await api.list_all(CLAIM)

    await eventually(none_is_left)


async def test_pods_share_a_claim_whose_config_is_kept_and_pay_for_it_once(
    api, moorage, deallocated_afterwards
):
    shared, opaque = claim("c"), {"driver": DRIVER, "parameters": {"z": "<MPS>", "a": [1, 2]}}
    shared["spec"]["devices"]["config"] = [{"opaque": opaque}]
    await api.create_all([node("b"), gpu_slice("a", 1), gpu_slice("b", 1), shared, claim("d")])
    await api.create_all(pod(name, **naming("c")) for name in "xyz")
    queue = {"name": "default", "resources": {"max": {GPU: 1}}}
    root = {"name": "root", "submitacl": "*", "queues": [queue]}
    await moorage.pair(queues=json.dumps({"partitions": [{"name": "default", "queues": [root]}]}))
    assert len({await bound(api, name) for name in "xyz"}) == 1
    status = (await api.get(CLAIM, "c"))["status"]
    assert sorted(each["name"] for each in status["reservedFor"]) == ["x", "y", "z"]
    assert status["allocation"]["devices"]["config"] == [{"source": "FromClaim", "opaque": opaque}]
    await api.create(pod("other", **naming("d")))
    assert "it uses 1 of 1" in (await unschedulable(api, "other"))["message"]


async def test_a_kill_between_the_claim_s_write_and_the_bind_gives_no_device_twice(
    api, moorage, proxy, controllers
):
    await api.create_all([node("b", cpu=64), gpu_slice("b", 1), pod("p", **from_template("one"))])
    binds = proxy.hold("POST .*/binding")
    first = await moorage.pair("--kubeconfig", proxy.kubeconfig)
    await binds.reached.wait()
    assert await given(api) == [("b", "gpu-0")]
    first.kill()
    binds.expire(500)

    # Node a would now be the pod's first choice, and the rival is ahead of it in line.
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 9}
    await api.create(urgent | {"metadata": {"name": "urgent"}})
    await api.create_all([gpu_slice("a", 1), claim("c"), claim("d")])
    for name in "cd":
        await api.create(pod(f"rival-{name}", priorityClassName="urgent", **naming(name)))
    await moorage.pair()
    assert await bound(api, "p") == "b"
    assert await bound(api, "rival-c") == "a"
    await unschedulable(api, "rival-d")
    assert await given(api) == [("a", "gpu-0"), ("b", "gpu-0")]


async def test_a_write_that_lands_after_its_pod_has_gone_gives_no_device_twice(api, moorage, proxy):
    await api.create_all([gpu_slice("a", 1), claim("c"), claim("d"), pod("p", **naming("c"))])
    write = proxy.hold("PATCH .*/resourceclaims/c/status")
    await moorage.pair("--kubeconfig", proxy.kubeconfig)
    await write.reached.wait()
    await api.delete("Pod", "p")
    await api.create(pod("q", **naming("d")))
    await never(lambda: results(api, "d"))
    write.lift()
    await eventually(lambda: results(api, "c"))
    await never(lambda: results(api, "d"), 0.5)

    freed = {"status": {"allocation": None, "reservedFor": None}}
    await api.patch(CLAIM, "c", freed, subresource="status")
    assert await bound(api, "q") == "a"


async def test_a_new_leader_waits_until_it_has_seen_the_last_one_s_allocations(api, moorage, proxy):
    await api.create_all([gpu_slice("a", 1), claim("c"), claim("d")])
    leader = await moorage.pair("--leader-elect")
    await eventually(lambda: api.get("Lease", "moorage"))
    await moorage.pair("--leader-elect", "--kubeconfig", proxy.kubeconfig)
    proxy.delay_watches("resourceclaims", 5)
    await api.create(pod("p", **naming("c")))
    await bound(api, "p")
    await api.delete("Pod", "p")  # Only the claim says now that the device is taken.
    await api.create(pod("q", **naming("d")))
    await unschedulable(api, "q")
    await asyncio.to_thread(leader.stop)
    await api.create(pod("plain"))
    await bound(api, "plain")
    assert await given(api) == [("a", "gpu-0")]


async def test_a_pod_preempts_one_that_has_its_device_and_waits_for_the_deallocation(
    api, moorage, kubelet, controllers, control_plane
):
    large = [{"cel": {"expression": f"device.attributes['{DRIVER}'].productName == 'B200'"}}]
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 9}
    await api.create(urgent | {"metadata": {"name": "urgent"}})
    await api.create_all([node("b"), gpu_slice("a", 1), gpu_slice("b", 2, "B200")])
    await api.create(claim("large", selectors=large))
    properties = {"preemption.delay": "1ms", "moorage.io/preempt-lower-priority": "true"}
    root = {
        "name": "root",
        "submitacl": "*",
        "queues": [{"name": "default", "properties": properties}],
    }
    await moorage.pair(queues=json.dumps({"partitions": [{"name": "default", "queues": [root]}]}))
    for name in "xyz":
        await api.create(pod(name, labels={"applicationId": "low"}, **from_template("one")))
        await bound(api, name)

    async def fewer_than(count):
        return len(await api.placements()) < count

    control_plane.stop("kube-controller-manager")
    await api.create(pod("p", priorityClassName="urgent", **naming("large")))
    await eventually(lambda: fewer_than(3))
    await never(lambda: fewer_than(2), 1.5)
    control_plane.start_controllers(devices.CLAIM_CONTROLLER)
    assert await bound(api, "p") == "b"
    assert sorted((await api.placements()).values()) == ["a", "b", "b"]


async def test_queued_jobs_start_whole_on_shares_within_their_mapped_quota(
    api, moorage, kubelet, controllers, tmp_path
):
    config = tmp_path / "kueue.yaml"
    mapping = {"name": "gpus", "deviceClassNames": [DRIVER]}
    config.write_text(json.dumps({"resources": {"deviceClassMappings": [mapping]}}))
    await install_crds(api)
    queue = objects.cluster_queue("q", {"cpu": 64, "memory": "8Gi", "gpus": 1})
    await api.create_all([objects.resource_flavor(), queue, objects.local_queue("q", "q")])
    await api.create_all([gpu_slice("a", 2, allowMultipleAllocations=True), claim("named")])
    await api.create(job("first", pods=3, queue="q", **from_template("quarter")))
    pair = await moorage.pair("--admission-config", config)

    async def reservation(name):
        workloads = await api.list_all("Workload")
        own = [w for w in workloads if w["metadata"]["ownerReferences"][0]["name"] == name]
        return condition(own[0] if own else None, "QuotaReserved").get("message", "")

    async def says(name, words):
        assert words in await reservation(name)
        return True

    await eventually(lambda: says("first", 'resourceclaimtemplate "quarter" not found'))
    await api.create(claim_template("quarter", memory="20Gi"))

    async def all_run():
        return len(await api.placements()) == 3

    await eventually(all_run)
    assert await given(api) == [("a", "gpu-0")] * 3
    [workload] = await api.list_all("Workload")
    assert (
        workload["status"]["admission"]["podSetAssignments"][0]["resourceUsage"]["gpus"] == "750m"
    )

    await api.create(job("second", pods=2, queue="q", **from_template("quarter")))
    await api.create(job("named", queue="q", **naming("named")))
    await eventually(lambda: says("second", "too little unused quota for gpus"))
    await eventually(lambda: says("named", "from templates, not from claim named"))

    file = tmp_path / "job.json"
    file.write_text(json.dumps(job("next", queue="q", **from_template("quarter"))))
    asking = ("explain", "-f", file, "--json", "--core", pair.grpc_address)
    unknown = await asyncio.to_thread(run_moorage, *asking)
    assert 'resourceclaimtemplate "quarter" not found' in unknown.stderr

    pair.kill()
    pair = await moorage.pair("--admission-config", config)
    await api.create(job("last", queue="q", **from_template("quarter")))
    await eventually(lambda: says("last", "Quota is reserved"))
    assert "too little unused quota" in await reservation("second")


async def test_a_snapshot_s_replay_frees_a_claim_when_its_pod_ends(
    api, moorage, control_plane, tmp_path
):
    await api.create_all([gpu_slice("a", 1), claim("c"), claim("d")])
    await api.create(pod("first", activeDeadlineSeconds=600, **naming("c")))
    await moorage.pair()
    await bound(api, "first")
    await api.create(pod("second", activeDeadlineSeconds=600, **naming("d")))
    snapshot, out = tmp_path / "snapshot.json", tmp_path / "out.csv"
    for command in (
        ("snapshot", "--kubeconfig", control_plane.kubeconfig, "--out", snapshot),
        ("simulate", "--snapshot", snapshot, "--out", out),
    ):
        assert (await asyncio.to_thread(run_moorage, *command)).returncode == 0
    first, second = csv.DictReader(out.read_text().splitlines())
    assert (second["name"], second["start"]) == ("default/second", first["end"])


async def test_containers_get_their_extended_resources_from_a_claim_that_is_made_for_them(
    api, moorage, control_plane, tmp_path
):
    manifest = pod("p", resources={GPU: 2})
    [main] = manifest["spec"]["containers"]
    manifest["spec"]["initContainers"] = [
        main | {"name": "warm"},
        pod("", resources={GPU: 1})["spec"]["containers"][0] | {"name": "small"},
    ]
    manifest["spec"]["containers"].append(
        pod("", resources={GPU: 1})["spec"]["containers"][0] | {"name": "side"}
    )
    rule = {"apiVersion": "resource.k8s.io/v1alpha3", "kind": "DeviceTaintRule"}
    taint = {"deviceSelector": {"device": "gpu-0"}, "taint": {"key": "k", "effect": "NoSchedule"}}
    await api.create_all([gpu_slice("a", 4), rule | {"metadata": {"name": "r"}, "spec": taint}])
    await api.create(manifest)
    pair = await moorage.pair()
    await bound(api, "p")

    status = (await api.get("Pod", "p"))["status"]["extendedResourceClaimStatus"]
    allocated, got = await results(api, status["resourceClaimName"]), {}
    for each in status["requestMappings"]:
        got[each["containerName"]] = [
            r["device"] for r in allocated if r["request"] == each["requestName"]
        ]
    both = ["gpu-1", "gpu-2"]
    assert got == {"warm": both, "small": both, "main": both, "side": ["gpu-3"]}

    file = tmp_path / "pod.json"
    file.write_text(json.dumps(pod("next", **from_template("one"))))
    where = ("--core", pair.grpc_address, "--kubeconfig", control_plane.kubeconfig)
    said = await asyncio.to_thread(run_moorage, "explain", "-f", file, *where)
    assert "too few such devices free" in said.stdout
