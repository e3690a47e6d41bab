import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from moorage_api.address import Address
from moorage_api.client import connect
from moorage_api.errors import MoorageError
from tests.support import run_moorage

EXAMPLE = Path(__file__).parents[2] / "examples" / "first_bindings.py"
ANY = "127.0.0.1:0"


async def test_the_example_gets_its_bindings_and_sigterm_stops_the_core_cleanly(moorage):
    core = await moorage.core()
    command = [sys.executable, EXAMPLE, core.grpc_address]
    lines = subprocess.check_output(command, text=True, timeout=120).splitlines()
    bindings = dict(line.split(" -> ") for line in lines)
    assert sorted(bindings) == ["worker-0", "worker-1", "worker-2"]
    assert set(bindings.values()) == {"node-a", "node-b"}
    async with connect(core.grpc_address, "example"):
        core.send_signal(signal.SIGTERM)
        assert core.popen.wait(60) == 0
    assert len(core.events()) == len(core.output().splitlines()), "every log line is JSON"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (f"--listen 0.0.0.0:0 --http {ANY}", "refusing to serve gRPC on 0.0.0.0:0 without TLS"),
        (f"--listen {ANY} --http 0.0.0.0:0", "give --insecure-http"),
        (f"--listen TAKEN --http {ANY}", "the port is in use"),
        (f"--listen {ANY} --http TAKEN", "in use"),
        (f"--listen {ANY} --http {ANY} --config missing.yaml", "missing.yaml"),
    ],
)
def test_a_bad_start_gets_one_line(arguments, cause):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = run_moorage("core", *arguments.replace("TAKEN", address).split())
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert cause in line


@pytest.mark.parametrize(
    ("text", "address"),
    [(":80", "127.0.0.1:80"), ("[::1]:0", "[::1]:0"), ("LocalHost:1", "LocalHost:1")],
)
def test_loopback_addresses_are_recognised(text, address):
    assert (str(Address.parse(text)), Address.parse(text).is_loopback) == (address, True)


@pytest.mark.parametrize("text", ["", "host", "host:", "host:65536", "::1:80", "http://host:80"])
def test_a_malformed_address_is_refused(text):
    with pytest.raises(MoorageError, match="is not an address"):
        Address.parse(text)
