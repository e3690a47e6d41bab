"""Fixtures for tests against a real control plane. One is shared by the whole run."""

import asyncio
import contextlib

import pytest

from moorage_cli.cluster import devices
from moorage_cli.cluster.control_plane import ControlPlane
from moorage_cli.cluster.kubelet import Kubelet
from tests.support import audit, chart
from tests.support.cleanup import empty_cluster
from tests.support.commands import Programs


def run_apart(coroutine):
    """Like `asyncio.run`, which would unset pytest-asyncio's own loop."""
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        return loop.run_until_complete(coroutine)


@pytest.fixture(scope="session")
def shared_control_plane(tmp_path_factory):
    with ControlPlane([*audit.flags(tmp_path_factory.getbasetemp()), *devices.FLAGS]) as plane:
        yield plane


@pytest.fixture(scope="session")
def scheduler_kubeconfig(shared_control_plane):
    """Has only the rights that the chart grants, as if it were installed in `default`."""
    return run_apart(chart.install_account(shared_control_plane))


@pytest.fixture
def control_plane(shared_control_plane):
    """The shared control plane, emptied after the test."""
    plane = shared_control_plane
    yield plane
    plane.stop("kube-scheduler")
    plane.stop("kube-controller-manager")
    if "kube-apiserver" not in plane.processes:
        plane.start_api_server()

    async def empty():
        async with plane.api() as client:
            await empty_cluster(client)

    run_apart(empty())


@pytest.fixture
async def api(control_plane):
    """An administrator's client."""
    async with control_plane.api() as client:
        yield client


@pytest.fixture
async def kubelet(api):
    """A running stand-in kubelet."""
    stand_in = Kubelet(api)
    task = asyncio.create_task(stand_in.run())
    yield stand_in
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


@pytest.fixture
def moorage(request, tmp_path):
    """Starts `.core()`, `.shim(core)` or `.pair()`, and kills them after the test."""
    kubeconfig = None
    if "control_plane" in request.fixturenames:
        request.getfixturevalue("control_plane")  # Set up first, so that it is emptied last.
        kubeconfig = request.getfixturevalue("scheduler_kubeconfig")

    def required_kubeconfig():
        assert kubeconfig, "a test that starts a shim must also use `api` or `control_plane`"
        return kubeconfig

    programs = Programs(tmp_path, required_kubeconfig)
    yield programs
    programs.close()
