"""The controller against the real API server, with the test playing the core."""

import asyncio
import contextlib
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import anyio
import pytest

from moorage_api.v1 import workloads_pb2 as pb
from moorage_cli.cluster import objects
from moorage_cli.cluster.kubelet import Kubelet
from moorage_shim.held import HeldError
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import InvalidError, UnreachableError
from moorage_shim.workloads.controller import WorkloadController
from moorage_shim.workloads.settings import Settings
from tests.e2e.faults.state import admission
from tests.e2e.workloads.owners import metadata_under
from tests.e2e.workloads.world import World
from tests.shim.workloads.builders import admitted, host, pod
from tests.support import eventually, never
from tests.support.crds import install_crds


class Client(KubeClient):
    """Hands the first write of an admission to `intercept`, and can stall one watch."""

    intercept = None
    stalled = None

    @contextlib.asynccontextmanager
    async def stream(self, path, *args):
        async with super().stream(path, *args) as body:

            async def readany():
                chunk = await body.readany()
                await eventually(lambda: path.rpartition("/")[2] != self.stalled)
                return chunk

            yield SimpleNamespace(readany=readany)

    async def request(self, method, path, body=None, **options):
        def send():
            return KubeClient.request(self, method, path, body, **options)

        if self.intercept and isinstance(body, dict) and body.get("status", {}).get("admission"):
            intercept, self.intercept = self.intercept, None
            return await intercept(send)
        return await send()


class Core:
    def __init__(self, client):
        self.client, self.puts, self.requeued = client, [], []
        lent = host(client, lambda key, command: self.receive(command))
        lent = replace(lent, requeue_pod=self.requeued.append)
        self.controller = WorkloadController(lent, Settings())

    def receive(self, command):
        if command.HasField("put_workload"):
            self.puts.append(command)

    async def admit(self):
        """Admit the Workload once it may queue, and return the put that answers."""
        await eventually(lambda: self.puts and not self.puts[-1].put_workload.blocked)
        put = self.puts[-1]
        revision, name = put.put_workload.revision, put.put_workload.pod_sets[0].name
        admission = {"cluster_queue": "cq", "pod_sets": [{"name": name, "count": 2}]}
        self.controller.on_decision(
            pb.WorkloadDecision(
                application=put.application, admitted={"revision": revision, "admission": admission}
            )
        )
        answers = (put.put_workload for put in self.puts if put.put_workload.answered == revision)
        await eventually(lambda: self.puts[-1].put_workload.answered == revision)
        return next(answers)


@contextlib.asynccontextmanager
async def started(control_plane):
    async with (
        Client.from_kubeconfig(control_plane.kubeconfig) as client,
        anyio.create_task_group() as tasks,
    ):
        core = Core(client)
        tasks.start_soon(core.controller.run)
        await core.controller.synced()
        for command in core.controller.snapshot():
            core.receive(command)
        yield core
        tasks.cancel_scope.cancel()


async def submit(api, kind):
    await install_crds(api)
    queues = [objects.cluster_queue("cq", {"cpu": 4}), objects.local_queue("q", "cq")]
    await api.create_all([objects.resource_flavor(), *queues])
    await World("default", api, api, None, None, None).submit(kind, "a")


async def the_workload(api):
    [workload] = await api.list_all("Workload")
    return workload


@pytest.mark.parametrize("kind", ["Job", "JobSet", "Workload"])
async def test_a_deactivation_that_races_the_admission_wins(api, control_plane, kind):
    async def deactivate_first(send):
        name = (await the_workload(api))["metadata"]["name"]
        await api.patch("Workload", name, {"spec": {"active": False}})
        try:
            return await send()
        finally:
            stored.set_result(await the_workload(api))

    stored = asyncio.get_running_loop().create_future()
    await submit(api, kind)
    async with started(control_plane) as core:
        core.client.intercept = deactivate_first
        answer = await core.admit()
        after_the_write = await stored
    assert "admission" not in after_the_write.get("status", {})
    assert not answer.active
    assert not answer.HasField("admission")


@pytest.mark.parametrize("applied", [True, False])
async def test_an_admission_whose_reply_is_lost_stays_booked(api, control_plane, applied):
    async def lose_the_reply(send):
        if applied:
            await send()
        raise UnreachableError("no reply")

    await submit(api, "Workload")
    async with started(control_plane) as core:
        core.client.intercept = lose_the_reply
        assert (await core.admit()).admission.cluster_queue == "cq"


async def test_a_refused_admission_gives_its_quota_to_others(api, control_plane):
    async def refuse(send):
        raise InvalidError(422, "Invalid", "a webhook said no")

    await submit(api, "Workload")
    async with started(control_plane) as core:
        core.client.intercept = refuse
        answer = await core.admit()
    assert not answer.HasField("admission")
    assert "a webhook said no" in answer.blocked


async def test_a_waiting_workloads_cost_follows_its_namespaces_defaults(api, control_plane):
    await submit(api, "Workload")
    limits = [{"type": "Container", "defaultRequest": {"ephemeral-storage": "1Ki"}}]
    defaults = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "defaults"}}
    async with started(control_plane) as core:

        def storage():
            return dict(core.puts[-1].put_workload.pod_sets[0].requests).get("ephemeral-storage")

        assert storage() is None
        await api.create(defaults | {"spec": {"limits": limits}})
        await eventually(lambda: storage() == 1024, timeout=10)


async def test_a_new_leader_whose_watch_is_behind_stops_no_admitted_job(api, control_plane):
    async def is_suspended():
        return (await api.get("Job", "a"))["spec"]["suspend"]

    await submit(api, "Job")
    async with started(control_plane) as core:
        await eventually(lambda: core.puts)
        core.client.stalled = "workloads"
        name = (await the_workload(api))["metadata"]["name"]
        await api.patch("Workload", name, {"status": admitted()}, subresource="status")
        await api.patch("Job", "a", {"spec": {"suspend": False}})
        caught_up = asyncio.create_task(core.controller.catch_up())
        await never(is_suspended)
        assert not caught_up.done()
        core.client.stalled = None
        await caught_up
        assert core.puts[-1].put_workload.HasField("admission")


async def test_the_pod_of_a_job_with_no_workload_waits_only_while_the_job_is_queued(
    api, control_plane
):
    def is_held():
        try:
            return core.controller.member_of(member) is not None
        except HeldError:
            return True

    await install_crds(api)
    labels = {"kueue.x-k8s.io/queue-name": "q", "kueue.x-k8s.io/priority-class": "missing"}
    job = await api.create(objects.job("a", labels=labels))
    member = pod(**metadata_under(job, "a-0", {}))
    async with started(control_plane) as core:
        core.controller.on_pod(None, member)
        assert is_held()
        await api.patch("Job", "a", {"metadata": {"labels": None}})
        await eventually(lambda: core.requeued)
        assert not is_held()


@pytest.mark.parametrize("ending", ["eviction", "deletion"])
async def test_a_job_whose_start_is_not_yet_seen_keeps_its_quota(api, control_plane, ending):
    """As after a start whose reply was lost, or one by the last leader."""

    async def is_released():
        return not any(map(admission, await api.list_all("Workload")))

    await submit(api, "Job")
    async with started(control_plane) as core:
        await eventually(lambda: core.puts)
        core.client.stalled = "jobs"
        await api.patch("Job", "a", {"spec": {"suspend": False}})
        name = (await the_workload(api))["metadata"]["name"]
        await api.patch("Workload", name, {"status": admitted()}, subresource="status")
        if ending == "eviction":
            await api.patch("Workload", name, {"spec": {"active": False}})
        else:
            await api.delete("Workload", name)
        await never(is_released, 2)
        core.client.stalled = None
        await eventually(is_released)
        assert (await api.get("Job", "a"))["spec"]["suspend"]


async def test_a_job_that_was_created_running_in_a_downtime_queues_before_a_newer_one(
    api, control_plane, monkeypatch
):
    def queued():
        return [put.put_workload.owner_name for put in core.puts if not put.put_workload.blocked]

    await submit(api, "Job")
    await api.patch("Job", "a", {"spec": {"suspend": False}})
    await api.create(objects.job("b", queue="q"))
    monkeypatch.setattr(Client, "stalled", "jobs")
    async with started(control_plane) as core:
        await never(queued)
        core.client.stalled = None
        assert (await eventually(queued))[0] == "a"


async def test_a_job_whose_last_pods_succeed_as_it_is_stopped_completes(api, control_plane):
    """The API server lets no Job complete whose start time has been cleared."""

    async def job_is(test):
        return test(await api.get("Job", "a"))

    await submit(api, "Job")
    async with started(control_plane) as core:
        control_plane.start_controllers("job")
        await core.admit()
        await eventually(partial(job_is, lambda job: job["status"].get("active") == 2))
        control_plane.stop("kube-controller-manager")
        for each in await api.list_all("Pod"):
            await Kubelet(api).finish(each)
        name = (await the_workload(api))["metadata"]["name"]
        await api.patch("Workload", name, {"spec": {"active": False}})
        await eventually(partial(job_is, lambda job: job["spec"]["suspend"]))
        control_plane.start_controllers("job")
        await eventually(partial(job_is, lambda job: objects.condition(job, "Complete")), 30)


async def test_crds_are_picked_up_when_they_appear(api, control_plane):
    crd = ("CustomResourceDefinition", "workloads.kueue.x-k8s.io")

    async def is_gone():
        return not await api.get(*crd)

    if not await is_gone():
        await api.delete(*crd)
        await eventually(is_gone)
    async with started(control_plane) as core:
        await submit(api, "Job")
        assert (await core.admit()).admission.cluster_queue == "cq"


async def test_a_job_that_is_seen_before_its_queued_parent_gets_no_workload(api, control_plane):
    async def owners():
        return [w["metadata"]["ownerReferences"][0]["name"] for w in await api.list_all("Workload")]

    await install_crds(api)
    async with started(control_plane) as core:
        core.client.stalled = "jobsets"
        await submit(api, "JobSet")
        part = objects.job("part", queue="q")
        labels = part["metadata"]["labels"]
        part["metadata"] = metadata_under(await api.get("JobSet", "a"), "part", labels)
        await api.create(part)
        await api.create(objects.job("later", queue="q"))
        await eventually(owners)
        await never(lambda: len({put.application for put in core.puts}) > 1)
        assert await owners() == ["later"]
