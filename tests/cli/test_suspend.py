"""`moorage suspend` and `moorage resume`, with no scheduler running."""

import json

import pytest

from moorage_api.errors import MoorageError
from moorage_shim.kube.client import KubeClient
from moorage_shim.workloads.suspension import set_suspended
from tests.support import job, run_moorage
from tests.support.crds import install_crds

MARKER = "moorage.io/suspended"


async def held(api, name):
    found = await api.get("Job", name)
    return found["spec"]["suspend"], MARKER in found["metadata"].get("annotations", {})


async def test_a_job_outside_any_queue_is_stopped_and_started_directly(api, control_plane):
    await api.create(job("plain"))
    kubeconfig = ("--kubeconfig", control_plane.kubeconfig)
    assert (
        run_moorage("suspend", "job/plain", *kubeconfig).stdout == "Job default/plain suspended\n"
    )
    assert await held(api, "plain") == (True, True)
    result = json.loads(run_moorage("resume", "plain", "--json", *kubeconfig).stdout)
    assert (result["suspended"], result["changed"]) == (False, True)
    assert await held(api, "plain") == (False, False)


async def test_resuming_a_queued_job_leaves_its_start_to_admission(api, control_plane):
    await api.create(job("queued", queue="q"))
    async with KubeClient.from_kubeconfig(control_plane.kubeconfig) as client:
        for suspended, changed in ((False, False), (True, True), (True, False), (False, True)):
            result = await set_suspended(client, "jobs", "default", "queued", suspended=suspended)
            assert result.changed == changed
            assert await held(api, "queued") == (True, suspended)


async def test_a_target_that_cannot_be_meant_is_refused_with_the_cause(api, control_plane):
    await install_crds(api)
    twin = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": {"name": "a"}}
    await api.create_all([job("a"), twin])
    async with KubeClient.from_kubeconfig(control_plane.kubeconfig) as client:
        for kind, name, cause in (
            ("", "a", "write job/a or jobset/a"),
            ("", "b?", r"no job or workload named b\? in namespace default"),
            ("pod", "a", "the kinds are job, jobset, .*, workload"),
        ):
            with pytest.raises(MoorageError, match=cause):
                await set_suspended(client, kind, "default", name, suspended=True)
