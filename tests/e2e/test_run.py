"""`moorage run` as a supervisor."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection
from select import select

import pytest

from moorage_api.readiness import CORE_READY_FD
from moorage_cli.cluster.process import free_ports
from moorage_cli.cluster.programs import ANY_PORTS
from tests.support import bound, eventually, never, node, pod, run_moorage
from tests.support.processes import all_gone, children


def child(pair, name):
    return next((process for process in children(pair.pid) if name in process.words), None)


def complaints(result):
    """What a command wrote to stderr, other than routine log lines."""
    return [line for line in result.stderr.splitlines() if '"level": "info"' not in line]


async def test_a_dead_child_is_restarted_on_the_same_ports(api, moorage):
    await api.create(node("a"))
    pair = await moorage.pair("--scheduler-name", "one", "--scheduler-name", "two")
    addresses = pair.addresses()

    for name, scheduler in (("core", "one"), ("shim", "two")):
        os.kill(child(pair, name).pid, signal.SIGKILL)
        await api.create(pod(f"after-{name}", schedulerName=scheduler))
        assert await bound(api, f"after-{name}") == "a"

    assert [line["process"] for line in pair.events("restarting")] == ["core", "shim"]
    assert len(pair.events("listening")) == 4
    assert pair.addresses() == addresses


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, 0), (signal.SIGINT, 0), (signal.SIGKILL, -9)]
)
async def test_children_share_its_process_group_and_never_outlive_it(
    control_plane, moorage, number, status
):
    pair = await moorage.pair()
    both = [child(pair, "core"), child(pair, "shim")]
    assert {process.group for process in both} == {os.getpgid(pair.pid)}

    pair.send_signal(number)

    assert await asyncio.to_thread(pair.popen.wait, 60) == status
    await eventually(lambda: all_gone(both))
    assert "Traceback" not in pair.output()


def test_a_bad_start_ends_it_with_one_line_that_names_the_cause(control_plane, tmp_path):
    garbage = tmp_path / "garbage.yaml"
    garbage.write_text("partitions: [")
    nobody_there = f"https://127.0.0.1:{free_ports(1)[0]}"
    unreachable = control_plane.write_kubeconfig("unreachable", {"token": "t"}, nobody_there)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        in_use = f"127.0.0.1:{taken.getsockname()[1]}"
        for flag, value, cause in [
            ("--config", garbage, "garbage.yaml"),
            ("--kubeconfig", garbage, "garbage.yaml"),
            ("--kubeconfig", tmp_path / "missing", "missing"),
            ("--kubeconfig", unreachable, nobody_there),
            ("--listen", "nonsense", "nonsense"),
            ("--listen", in_use, in_use),
        ]:
            good = ("--kubeconfig", control_plane.kubeconfig, *ANY_PORTS)
            result = run_moorage("run", *good, flag, value)
            assert result.returncode == 1, result.stderr
            [line] = complaints(result)
            assert line.startswith("moorage: ")
            assert cause in line


async def test_its_shim_connects_to_nothing_before_its_own_core_listens(control_plane):
    """Until then the port may be another core's."""
    (port,), (waits, starting) = free_ports(1), os.pipe()

    def has_listed():
        with suppress(OSError), closing(HTTPConnection("127.0.0.1", port)) as probe:
            probe.request("GET", "/readyz")
            return b"no core" in probe.getresponse().read()

    with socket.create_server(("127.0.0.1", 0)) as other:
        flags = [f"--core=127.0.0.1:{other.getsockname()[1]}", f"--shim-http=127.0.0.1:{port}"]
        command = [sys.executable, "-m", "moorage_cli", "shim", *flags]
        env = os.environ | {CORE_READY_FD: str(waits), "KUBECONFIG": str(control_plane.kubeconfig)}
        with subprocess.Popen(command, env=env, pass_fds=[waits]) as shim:
            try:
                await eventually(has_listed)
                await never(lambda: select([other], [], [], 0)[0])
                os.close(starting)
                await eventually(lambda: select([other], [], [], 0)[0])
            finally:
                shim.kill()
                os.close(waits)


def test_the_supervisor_imports_no_library():
    script = "import sys, moorage_cli.supervisor; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"typer", "structlog", "asyncio", "grpc", "aiohttp", "rich"} & set(modules)
