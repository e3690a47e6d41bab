"""The steps of docs/migrating.md, as they are printed, on a cluster as Kueue leaves it."""

import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from moorage_cli.cluster import objects
from moorage_cli.cluster.binaries import binary
from tests.e2e.workloads import left_by_kueue
from tests.e2e.workloads.owners import metadata_under
from tests.support import bound, condition, eventually, run_moorage, unschedulable
from tests.support.crds import install_crds

MANUAL = (Path(__file__).parents[3] / "docs" / "migrating.md").read_text()
STEPS = re.findall(r"```sh\n(.*?)```", MANUAL.partition("## From Kueue")[2], re.DOTALL)


@pytest.fixture
def shell(control_plane, tmp_path):
    folders = binary("kubectl").parent, Path(sys.executable).parent, os.environ["PATH"]
    env = {
        "PATH": os.pathsep.join(map(str, folders)),
        "KUBECONFIG": str(control_plane.kubeconfig),
        "KUBECACHEDIR": str(tmp_path / "cache"),
    }

    def run(script):
        words = ["bash", "-eo", "pipefail", "-c", script]
        return subprocess.run(
            words, cwd=tmp_path, env=os.environ | env, capture_output=True, text=True, timeout=120
        )

    yield lambda script: asyncio.to_thread(run, script)
    # The other tests share the CRDs and the API services, whatever became of this one.
    run(f"""
        kubectl delete --ignore-not-found apiservice/v1beta2.visibility.kueue.x-k8s.io
        kubectl delete --ignore-not-found crd/multikueueclusters.kueue.x-k8s.io
        {"" if run("kubectl get workloads,cq,lq -A").returncode == 0 else STEPS[-1]}
    """)


async def test_the_manual_leads_from_kueue_to_moorage(api, control_plane, moorage, shell, tmp_path):
    async def deletion_is_stuck():
        stuck = condition(await api.get("Namespace", "done"), "NamespaceDeletionDiscoveryFailure")
        return stuck.get("status") == "True"

    async def deletion_is_over():
        return not await api.get("Namespace", "done")

    await install_crds(api)
    await api.kind("Workload")
    old = await left_by_kueue.leave(api)
    old_job = await api.get("batch/v1/Job", "old")
    other_job = await api.create(objects.job("unqueued"))
    await api.create_all(objects.job(name, queue="q") for name in ("fits", "too-much"))
    await api.create(objects.namespace("done"))
    await api.delete("Namespace", "done")
    control_plane.start_controllers("namespace")

    # Someone has started Moorage before the steps. Only pods of Workloads wait for them.
    early = await moorage.pair()
    for name, job in (("member", old_job), ("plain", other_job)):
        await api.create(objects.pod(name) | {"metadata": metadata_under(job, name, {})})
    await bound(api, "plain")
    assert (await unschedulable(api, "member"))["reason"] == "WaitingForAdmission"
    await eventually(deletion_is_stuck)
    before = await shell("moorage doctor --json")
    findings = json.loads(before.stdout)
    assert before.returncode == 1
    assert findings[0]["problem"].startswith("Cannot list clusterqueues")
    commands = " ".join("".join(STEPS).replace("\\\n", "").split())
    cures = [finding["cure"] for finding in findings[1:]]
    assert [cure for cure in cures if cure not in commands] == [
        "kubectl delete apiservice v1beta2.visibility.kueue.x-k8s.io"
    ]
    assert len(cures) == 6

    for step in STEPS:
        done = await shell(step)
        assert done.returncode == 0, done
    await bound(api, "member")
    early.kill()
    await moorage.pair("--admission-config", tmp_path / "kueue.yaml")

    async def reasons():
        workloads = await api.list_all("Workload")
        return [condition(one, "QuotaReserved").get("reason") for one in workloads]

    async def borrows_what_is_left():
        return await reasons() == ["QuotaReserved", "QuotaReserved", "WaitingForQuota"]

    await eventually(borrows_what_is_left)
    assert await api.get("Pod", "old-0") == old
    assert await api.get("Job", "old") == old_job
    await eventually(deletion_is_over)


async def test_the_doctor_names_what_would_not_carry_over(api, control_plane):
    def doctor():
        return run_moorage("doctor", "--kubeconfig", control_plane.kubeconfig)

    await install_crds(api)
    service = {"apiVersion": "ray.io/v1", "kind": "RayService"}
    service["metadata"] = {"name": "a", "namespace": "default", "uid": "1"}
    metadata = metadata_under(service, "rayservice-a", {"kueue.x-k8s.io/job-uid": "1"})
    workload = {"kind": "Workload", "metadata": metadata, "spec": {"podSets": [{"template": {}}]}}
    await api.create(workload | {"apiVersion": "kueue.x-k8s.io/v1beta2"})
    check = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "AdmissionCheck"}
    spec = {"controllerName": "kueue.x-k8s.io/multikueue"}
    await api.create(check | {"metadata": {"name": "x"}, "spec": spec})
    await api.create(objects.cluster_queue("cq", {"cpu": 1}, admissionChecks=["x"]))
    await api.create(objects.local_queue("default", "cq"))
    done = doctor()
    problems = done.stdout.splitlines()[::2]
    assert done.returncode == 1
    for problem, name in zip(problems, ("cq", "RayService"), strict=True):
        assert name in problem
