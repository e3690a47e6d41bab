"""`queues`, `apps`, `nodes` and `explain`, run as programs against a core."""

import asyncio
import json
import socket
import time

import pytest

from tests.core.server.observe.watched import HOSTILE, Watched, two_teams
from tests.support import run_moorage

JOB = """\
apiVersion: batch/v1
kind: Job
metadata: {name: sweep}
spec:
  parallelism: 4
  template:
    metadata: {labels: {queue: root.b}}
    spec: {containers: [{name: main, resources: {requests: {cpu: 1}}}]}
"""


def words(output):
    return [line.split() for line in output.splitlines()]


async def test_the_tables_show_what_the_core_holds():
    async with two_teams().serving() as core:
        assert ["root.a", "1", "1", "cpu", "4", "2", "4"] in words(await core.command("queues"))
        node = ["n1", "m5.large", "open", "3", "5/8", "0/8Gi", "-"]
        assert node in words(await core.command("nodes"))
        _, app, _, _, usage = words(await core.command("apps"))
        assert [*app[:4], app[-1]] == ["train", "root.a", "Running", "2/3", "unknown"]
        assert usage[:2] == ["train", "m5.large"]
        assert float(usage[2].removeprefix("cpu=")) >= 400


async def test_nodes_shows_gpus_by_model_and_one_by_one():
    core = Watched()
    core.node("g1", {"cpu": 4000, "nvidia.com/gpu": 3}, labels={"nvidia.com/gpu.product": "[b]A"})
    core.ask("pair", "", {"nvidia.com/gpu": 2}, node="g1")
    core.settle()
    async with core.serving():
        assert ["[b]A", "1", "0", "3", "2", "0", "1"] in words(await core.command("nodes"))
        assert ["1", "[b]A", "100%", "pair", "100%"] in words(await core.command("nodes", "g1"))
        [model] = json.loads(await core.command("nodes", "--gpus", "--json"))["models"]
        assert (model["model"], model["stranded"]) == ("[b]A", 1)


async def test_json_has_numbers_as_numbers():
    async with two_teams().serving() as core:
        (app,) = json.loads(await core.command("apps", "--json"))
        assert (app["allocated"], app["finished"]) == ({"cpu": 4000}, 0)
        assert app["estimated_start"] == {"known": False, "time": 0, "overdue": False}


@pytest.mark.parametrize("command", ["queues", "apps", "nodes", "explain"])
async def test_long_and_hostile_names_stay_text_within_80_columns(command):
    name, queue, resource = HOSTILE + "x" * 90, "q" * 60, "example.com/" + "r" * 60
    rig = Watched([{"name": queue}])
    rig.node(name, {"cpu": 128_500, "memory": 1_500 << 30, resource: 2}, kind=name)
    rig.app(name, f"root.{queue}")
    rig.asks(name, 3, {resource: 1})
    rig.settle()
    async with rig.serving():
        output = await rig.command(command, *[name] * (command == "explain"))
    assert max(map(len, output.splitlines())) <= 80
    assert "\x1b" not in output
    assert command == "queues" or "[bold" in output


async def test_explain_prints_the_cause_the_place_and_the_way_out():
    async with two_teams().serving() as core:
        output = " ".join((await core.command("explain", "train-2")).split())
        for text in (core.told("train-2").message, "1 of 1", "Raise the limit", "start unknown"):
            assert text in output
        assert "knows no pod, application or queue 'x'" in await core.command(
            "explain", "x", status=1
        )


async def test_explain_tries_a_job_from_a_file(tmp_path):
    (tmp_path / "job.yaml").write_text(JOB)
    async with two_teams().serving() as core:
        core.node("n2", {"cpu": 3000, "pods": 10})
        output = await core.command("explain", "-f", tmp_path / "job.yaml")
        assert "Job default/sweep in root.b: 3 of its 4 pods would start now" in output
        assert ["main", "n2", "3"] in words(output)
        assert core.used("root.b") == {}


async def test_an_old_state_is_still_printed_but_with_a_warning():
    async with two_teams().serving() as core:
        core.contacts.closed("default", time.time() - 300)
        done = await asyncio.to_thread(run_moorage, "apps", "--json", "--core", core.address)
    assert json.loads(done.stdout)[0]["id"] == "train"
    assert (
        done.stderr == "moorage: warning: the state is 5m old: no shim is connected to this core\n"
    )


def test_a_core_that_is_not_there_is_one_line():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        done = run_moorage("queues", "--core", address)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert done.stderr.startswith(f"moorage: cannot reach the core at {address}")
