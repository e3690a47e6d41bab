"""Runs every selected scenario once, as one batch, and leaves the cluster empty."""

import asyncio
import contextlib

import anyio
import pytest

from moorage_cli.cluster.crds import install
from moorage_shim.kube.client import KubeClient
from tests.e2e.workloads.mirror import KINDS, Mirror
from tests.e2e.workloads.owners import run_owners
from tests.e2e.workloads.scenario import Batch
from tests.e2e.workloads.world import World
from tests.support import namespace
from tests.support.cleanup import empty_cluster
from tests.support.commands import Programs
from tests.support.crds import JOB_SET, PROVISIONING_REQUEST, schemaless

# Scenarios reach these deadlines by dating conditions back.
CONFIGURATION = """
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
waitForPodsReady:
  timeout: 1h
  recoveryTimeout: 10m
  requeuingStrategy: {backoffBaseSeconds: 2, backoffLimitCount: 1}
"""
SPARK_CLUSTER = schemaless("spark.apache.org/v1", "SparkCluster")


@pytest.fixture(scope="session")
def outcomes(request, shared_control_plane, scheduler_kubeconfig, tmp_path_factory):
    """By test, the exception that it raised, or None."""
    items = [item for item in request.session.items if hasattr(item.function, "scenario")]
    directory = tmp_path_factory.mktemp("workloads")
    programs = Programs(directory, lambda: scheduler_kubeconfig)
    config = directory / "admission.yaml"
    config.write_text(CONFIGURATION)
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        return loop.run_until_complete(_in_cluster(shared_control_plane, programs, config, items))


async def _in_cluster(plane, programs, config, items):
    async def restart(meanwhile=()):
        for program in programs.started[-1:]:
            program.kill()
        await asyncio.gather(*(action() for action in meanwhile))
        await programs.pair("--admission-config", config)

    async with plane.api() as api:
        try:
            await install(api, JOB_SET, SPARK_CLUSTER, PROVISIONING_REQUEST)
            plane.start_controllers(
                "job", "garbagecollector", "deployment", "replicaset", "statefulset"
            )
            await restart()
            batch = Batch(len(items), restart, plane.kubeconfig)
            return await _run_batch(plane, api, items, batch)
        finally:
            programs.close()
            plane.stop("kube-controller-manager")
            await empty_cluster(api)


async def _run_batch(plane, api, items, batch):
    mirror, results = Mirror(api), {}

    async def run(item, world):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        try:
            await api.create(namespace(world.name))
            results[item.nodeid] = await item.function.scenario(world, **parameters)
        except Exception as error:
            results[item.nodeid] = error
        batch.done()

    async with (
        plane.api() as kubelet_api,
        KubeClient.from_kubeconfig(plane.kubeconfig) as client,
        anyio.create_task_group() as tasks,
    ):
        for kind in KINDS:
            tasks.start_soon(mirror.follow, kind)
        tasks.start_soon(run_owners, api, mirror)
        for index, item in enumerate(items):
            world = World(f"case{index}", api, kubelet_api, client, mirror, batch)
            tasks.start_soon(world.kubelet.run)
            tasks.start_soon(run, item, world)
        await batch.conduct()
        tasks.cancel_scope.cancel()
    return results
