"""The kinds that cannot be suspended: pods, pod groups, Deployments and StatefulSets."""

import time

from moorage_cli.cluster import objects
from tests.e2e.workloads.owners import QUEUE_LABEL, metadata_under
from tests.e2e.workloads.scenario import scenario
from tests.e2e.workloads.world import PREEMPTS, state
from tests.shim.workloads.builders import conditions
from tests.support import never

K = "kueue.x-k8s.io"
MANAGED = f"{K}/managed"
GATES = [{"name": f"{K}/admission"}, {"name": f"{K}/topology"}]


def queued(world, name, *, group="", size=2, **spec):
    labels, notes = {QUEUE_LABEL: "q", "app": group or name}, {}
    if group:
        labels[f"{K}/pod-group-name"], notes[f"{K}/pod-group-total-count"] = group, str(size)
    return objects.pod(name, namespace=world.name, labels=labels, annotations=notes, **spec)


async def serve(world, kind, name, replicas, *, queue="q", **spec):
    app = {"app": name}
    template = {"metadata": {"labels": app}, "spec": objects.pod_spec(restartPolicy="Always")}
    spec |= {"replicas": replicas, "selector": {"matchLabels": app}, "template": template}
    labels = {QUEUE_LABEL: queue} if queue else {}
    metadata = {"name": name, "namespace": world.name, "labels": labels}
    await world.api.create(
        {"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}
    )


def of_app(pods, app):
    return [pod for pod in pods if pod["metadata"].get("labels", {}).get("app") == app]


def bound(world, app):
    pods = of_app(world.mirror.all("Pod", world.name), app)
    return sorted(pod["metadata"]["name"] for pod in pods if pod["spec"].get("nodeName"))


def ever_bound(world, app):
    pods = of_app(world.mirror.history("Pod", world.name), app)
    return {pod["metadata"]["uid"] for pod in pods if pod["spec"].get("nodeName")}


def workloads(world):
    return {one["metadata"]["name"]: one for one in world.mirror.all("Workload", world.name)}


async def reaches(world, name, **conditions):
    def probe():
        found = workloads(world).get(name, {})
        assert {kind: state(found, kind) for kind in conditions} == conditions
        return True

    await world.until(probe)


@scenario
async def test_a_deployment_runs_only_what_its_queue_has_quota_for(world):
    await world.open(quota=2)
    await serve(world, "Deployment", "web", 4)
    await world.until(lambda: len(bound(world, "web")) == 2 and len(workloads(world)) == 4)
    await world.batch.restart()
    await never(lambda: len(ever_bound(world, "web")) != 2)
    await world.patch("Deployment", "web", replicas=1)
    await world.until(lambda: world.cpu_in_use() == "1" and len(workloads(world)) == 1)


@scenario
async def test_a_preempted_stateful_set_loses_its_pods_and_comes_back_whole(world):
    await world.open(quota=3, **PREEMPTS)
    await serve(world, "StatefulSet", "db", 2, podManagementPolicy="Parallel")
    await world.until(lambda: bound(world, "db") == ["db-0", "db-1"])
    await world.submit("Workload", "urgent", pods=2, spec={"priority": 10})
    await world.sees("urgent", Admitted="True")
    await world.until(lambda: len(of_app(world.mirror.all("Pod", world.name), "db")) == 2)
    await never(lambda: bound(world, "db"))
    await world.api.delete("Workload", "urgent", world.name)
    await world.until(lambda: len(bound(world, "db")) == 2)

    before = ever_bound(world, "db")
    await world.patch("StatefulSet", "db", replicas=4)
    await world.until(lambda: len(bound(world, "db")) == 3)
    await never(lambda: len(ever_bound(world, "db") - before) != 1)
    await world.patch("StatefulSet", "db", replicas=0)
    await world.until(lambda: not workloads(world))


@scenario
async def test_a_deactivated_group_stays_down_though_all_of_its_pods_are_replaced(world):
    await world.open(quota=2)
    await world.api.create_all(queued(world, name, group="duo") for name in "ab")
    await world.until(lambda: bound(world, "duo") == ["a", "b"])
    await world.patch("Workload", "duo", active=False)
    await reaches(world, "duo", Admitted="False/NoReservation")
    await never(lambda: "duo" not in workloads(world))
    await world.api.create_all(queued(world, name, group="duo") for name in "cd")
    await reaches(world, "duo", WaitingForReplacementPods="False/PodsReady")
    await never(lambda: bound(world, "duo"))
    await world.patch("Workload", "duo", active=True)
    await world.until(lambda: bound(world, "duo") == ["c", "d"])
    await world.api.delete("Workload", "duo", world.name)
    await world.until(lambda: not (workloads(world) or world.mirror.all("Pod", world.name)))


@scenario
async def test_a_group_finishes_though_a_pod_that_succeeded_was_deleted_before_a_restart(world):
    await world.open(quota=2)
    await world.api.create_all(queued(world, name, group="duo") for name in "ab")
    await world.until(lambda: all(_runs(world, name) for name in "ab"))
    await world.api.create(queued(world, "surplus", group="duo"))
    await world.event("surplus", "ExcessPodDeleted")
    await world.kubelet.finish(world.get("Pod", "a"))
    await world.until(lambda: workloads(world)["duo"]["status"].get("reclaimablePods"))
    await world.api.delete("Pod", "a", world.name)
    await world.batch.restart(meanwhile=lambda: world.kubelet.finish(world.get("Pod", "b")))
    await reaches(world, "duo", Finished="True/Succeeded")
    assert len(ever_bound(world, "duo")) == 2


def _runs(world, name):
    return (world.get("Pod", name) or {}).get("status", {}).get("phase") == "Running"


@scenario
async def test_the_local_queue_named_default_takes_what_names_no_queue(world):
    await world.open(quota=2)
    await world.api.create(objects.local_queue("default", world.name, world.name))
    await world.until(lambda: state(world.get("LocalQueue", "default"), "Active"))
    await serve(world, "Deployment", "web", 3, queue="")
    await world.until(lambda: len(bound(world, "web")) == 2 and len(workloads(world)) == 3)
    await serve(world, "StatefulSet", "db", 2, queue="")
    await world.sees("db", QuotaReserved="False/WaitingForQuota")
    assert {one["spec"]["queueName"] for one in workloads(world).values()} == {"default"}
    await never(lambda: bound(world, "db") or len(ever_bound(world, "web")) > 2)


@scenario
async def test_each_pod_that_kueue_left_starts_or_goes_and_no_quota_leaks(world):
    async def leave(name, phase="", **options):
        manifest = queued(world, name, **options)
        manifest["metadata"]["labels"][MANAGED] = "true"
        manifest["metadata"]["finalizers"] = [MANAGED]
        if "group" in options:
            manifest["metadata"]["annotations"][f"{K}/role-hash"] = "kueues"
        manifest["spec"] |= {"nodeName": f"{world.name}-0"} if phase else {"schedulingGates": GATES}
        pod = await world.api.create(manifest)
        if phase:
            await world.until(lambda: _runs(world, name))
        if phase == "Succeeded":
            await world.kubelet.finish(pod)
        return pod

    async def stand_for(pods, name, *, admitted):
        metadata = metadata_under(pods[0], name, {f"{K}/job-uid": pods[0]["metadata"]["uid"]})
        pod_set = "main"
        if len(pods) > 1:
            owners = [metadata_under(pod, "", {})["ownerReferences"][0] for pod in pods]
            metadata["ownerReferences"] = [one | {"controller": False} for one in owners]
            metadata |= {"labels": {}, "annotations": {f"{K}/is-group-workload": "true"}}
            pod_set = "kueues"
        metadata["finalizers"] = [f"{K}/resource-in-use"]
        template = {"spec": pods[0]["spec"] | {"nodeName": ""}}
        spec = {"podSets": [{"name": pod_set, "count": len(pods), "template": template}]}
        manifest = {"apiVersion": f"{K}/v1beta2", "kind": "Workload", "metadata": metadata}
        await world.api.create(manifest | {"spec": spec | {"queueName": "q"}})
        if admitted:
            status = {"status": _admission(world, pod_set, len(pods))}
            await world.api.patch("Workload", name, status, world.name, subresource="status")

    async def kueue_has_stopped():
        for name, phase in (("gated", ""), ("done", "Succeeded"), ("deleted", "Succeeded")):
            await stand_for([await leave(name, phase)], f"pod-{name}", admitted=bool(phase))
        await world.api.delete("Pod", "deleted", world.name)
        pair = [await leave(name, "Running", group="duo") for name in "ab"]
        await stand_for(pair, "duo", admitted=True)

    await world.open(quota=3)
    await world.batch.restart(meanwhile=kueue_has_stopped)
    await world.until(lambda: _runs(world, "gated"))
    await reaches(world, "pod-done", Finished="True/Succeeded")
    await world.until(lambda: workloads(world).keys() == {"pod-gated", "pod-done", "duo"})
    await world.until(lambda: world.cpu_in_use() == "3" and not world.get("Pod", "deleted"))
    assert world.get("Pod", "gated")["spec"]["nodeSelector"] == world.pool
    assert bound(world, "duo") == ["a", "b"]

    # A replacement lacks Kueue's hash, and the Workload outlives the pods that owned it.
    for old, new in ("ac", "bd"):
        await world.api.delete("Pod", old, world.name)
        await world.api.create(queued(world, new, group="duo"))
        await world.until(lambda new=new: _runs(world, new))
    await never(lambda: bound(world, "duo") != ["c", "d"] and not world.get("Pod", "b"))
    for name in ("gated", "done", "c", "d"):
        await world.api.delete("Pod", name, world.name)
    await world.until(lambda: not (workloads(world) or world.mirror.all("Pod", world.name)))
    await world.until(lambda: world.cpu_in_use() == "0")


def _admission(world, pod_set, count):
    flavors = dict.fromkeys(("cpu", "memory"), world.name)
    usage = {"cpu": str(count), "memory": f"{128 * count}Mi"}
    given = {"name": pod_set, "count": count, "flavors": flavors, "resourceUsage": usage}
    return {
        "admission": {"clusterQueue": world.name, "podSetAssignments": [given]},
        "conditions": conditions(
            time.time(), QuotaReserved="True/QuotaReserved", Admitted="True/Admitted"
        ),
    }
