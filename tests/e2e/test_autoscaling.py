"""A cluster grows from no nodes, by an autoscaler that sees only unschedulable pods."""

import asyncio
import json

import pytest

from moorage_api.quantity import parse_resources
from moorage_cli.cluster import objects
from moorage_shim.stand_ins.writer import JOB_ANNOTATION, LABEL
from moorage_shim.translate.gangs import TASK_GROUP_NAME, TASK_GROUPS
from tests.support import condition, eventually, namespace, pod
from tests.support.crds import install_crds

NODE_CPU = 2


class Autoscaler:
    """Adds a node only for an unschedulable pod that fits no present node, as the real ones do.

    Each value of the label `pool` is a node group.
    """

    def __init__(self, api):
        self._api = api
        self.pools = []
        self.passes = 0
        self.paused = False

    async def run(self):
        while True:
            pods = await self._api.list_all("Pod")
            free = {f"node-{index}": NODE_CPU * 1000 for index in range(len(self.pools))}
            for one in pods:
                if node := one["spec"].get("nodeName"):
                    free[node] -= _cpu(one)
            for one in [] if self.paused else filter(_is_unschedulable, pods):
                await self._find_room(one, free)
            self.passes += 1
            await asyncio.sleep(0.2)

    async def _find_room(self, one, free):
        pool = one["spec"]["nodeSelector"]["pool"]
        fits = (n for n, of in zip(free, self.pools, strict=True) if of == pool)
        if not (node := next((n for n in fits if free[n] >= _cpu(one)), None)):
            node = f"node-{len(self.pools)}"
            self.pools.append(pool)
            free[node] = NODE_CPU * 1000
            await self._api.create(objects.node(node, cpu=NODE_CPU, labels={"pool": pool}))
        free[node] -= _cpu(one)


def _cpu(one):
    return parse_resources(one["spec"]["containers"][0]["resources"]["requests"])["cpu"]


def _is_unschedulable(one):
    taken_care_of = one["spec"].get("nodeName") or one["status"].get("nominatedNodeName")
    return not taken_care_of and condition(one, "PodScheduled").get("reason") == "Unschedulable"


@pytest.fixture
async def autoscaler(api):
    task = asyncio.create_task((stand_in := Autoscaler(api)).run())
    yield stand_in
    task.cancel()
    [outcome] = await asyncio.gather(task, return_exceptions=True)
    assert isinstance(outcome, asyncio.CancelledError), outcome


async def open_queue(api, name, cpu):
    await api.create(namespace(name))
    await api.create(objects.resource_flavor(name, nodeLabels={"pool": name}))
    await api.create(objects.cluster_queue(name, {"cpu": cpu, "memory": "1Ti"}, flavor=name))
    await api.create(objects.local_queue("q", name, name))


async def limit_namespace(api, name, cpu):
    """As the quota controller would leave it. The API server counts from there."""
    head = {"apiVersion": "v1", "kind": "ResourceQuota"}
    hard = {"requests.cpu": cpu}
    await api.create(
        head | {"metadata": {"name": "cpu", "namespace": name}, "spec": {"hard": hard}}
    )
    status = {"hard": hard, "used": {"requests.cpu": 0}}
    await api.patch("ResourceQuota", "cpu", {"status": status}, name, "status")


def member(name, group):
    shape = {"minResource": {"cpu": "1", "memory": "128Mi"}, "nodeSelector": {"pool": "spark"}}
    groups = [{"name": "driver", "minMember": 1} | shape, {"name": "crew", "minMember": 5} | shape]
    notes = {TASK_GROUP_NAME: group, TASK_GROUPS: json.dumps(groups)}
    labels = {"applicationId": "spark"}
    return pod(
        name,
        namespace="spark",
        labels=labels,
        annotations=notes,
        nodeSelector=shape["nodeSelector"],
    )


async def test_waiting_gangs_buy_one_quota_of_nodes_and_start_whole(
    api, control_plane, moorage, autoscaler
):
    async def shown():
        found = await api.list_all("Pod", "default", labelSelector=LABEL)
        assert all(map(_is_unschedulable, found))
        return sorted(one["metadata"]["annotations"][JOB_ANNOTATION] for one in found)

    async def bound(name):
        pods = await api.list_all("Pod", name)
        return sum("nodeName" in one["spec"] for one in pods)

    async def reaches(probe, wanted):
        async def check():
            assert await probe() == wanted
            return True

        await eventually(check, 90)

    await install_crds(api)
    await open_queue(api, "backlog", cpu=8)
    await open_queue(api, "tenant", cpu=100)
    await limit_namespace(api, "tenant", cpu=5)
    await api.create(namespace("spark"))
    for name, count in (("backlog", 100), ("tenant", 3)):
        await api.create_all(
            objects.job(f"j{n}", pods=4, namespace=name, queue="q") for n in range(count)
        )
    await api.create(member("driver", "driver"))
    control_plane.start_controllers("job")
    autoscaler.paused = True
    await moorage.pair()

    async def count():
        return len(await shown())

    await reaches(count, 8 + 4 + 5)
    assert len(set(await shown())) == 4
    autoscaler.paused = False
    await reaches(lambda: bound("backlog"), 8)
    await reaches(lambda: bound("tenant"), 4)
    await reaches(lambda: bound("spark"), 1)
    await api.create_all(member(f"crew-{index}", "crew") for index in range(5))
    await reaches(lambda: bound("spark"), 6)
    await reaches(shown, [])
    passes = autoscaler.passes
    await eventually(lambda: autoscaler.passes > passes + 10)
    assert sorted(autoscaler.pools) == ["backlog"] * 4 + ["spark"] * 3 + ["tenant"] * 2
    for name, whole in (("backlog", 2), ("tenant", 1)):
        pods = await api.list_all("Pod", name)
        jobs = [one["metadata"]["labels"]["job-name"] for one in pods]
        assert [jobs.count(job) for job in set(jobs)] == [4] * whole
