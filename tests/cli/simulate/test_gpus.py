"""Shares of GPUs, and consolidation, in the simulator."""

import csv
import json

import pytest
from typer.testing import CliRunner

from moorage_api.errors import MoorageError
from moorage_cli.commands.simulate import app

GPU = "nvidia.com/gpu"
KUEUE = """\
{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: f}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: q}
spec:
  resourceGroups:
  - coveredResources: [cpu, memory, nvidia.com/gpu]
    flavors:
    - name: f
      resources:
      - {name: cpu, nominalQuota: 100}
      - {name: memory, nominalQuota: 1Ti}
      - {name: nvidia.com/gpu, nominalQuota: 4}
"""


@pytest.fixture(params=["queue file", "ClusterQueue"])
def replay(request, tmp_path):
    """Two nodes of two GPUs."""

    def run(pods, *options, gpus=2):
        nodes = ["sn,cpu_milli,memory_mib,gpu", *(f"{name},8000,8192,{gpus}" for name in "ab")]
        columns = "cpu_milli,memory_mib,name,num_gpu,gpu_milli,creation_time,deletion_time,movable"
        files = {"nodes": nodes, "pods": [columns, *(f"1,1,{pod}" for pod in pods)], "out": []}
        files |= {"config": [KUEUE]} if request.param == "ClusterQueue" else {}
        for name, lines in files.items():
            (tmp_path / name).write_text("\n".join(lines))
            options += (f"--{name}", str(tmp_path / name))
        result = CliRunner().invoke(app, ["--json", *options], catch_exceptions=False)
        with (tmp_path / "out").open() as file:
            return json.loads(result.stdout), list(csv.DictReader(file))

    return run


SHARES = ["whole,2,1000,0,100", "p,1,700,1,101", "q,1,700,2,102", "r,1,300,3,103", "s,1,400,4,104"]


def test_shares_fill_a_gpu_and_never_more(replay):
    figures, runs = replay(SHARES, "--share-gpus")
    where = {run["name"]: (run["node"], run["gpus"], run["start"]) for run in runs}
    assert where.pop("s")[2] == "100"
    assert where == {
        "whole": ("a", "0|1", "0"), "p": ("b", "0", "1"), "q": ("b", "1", "2"), "r": ("b", "0", "3")
    }  # fmt: skip
    [usage] = figures["usage_by_instance_type"].values()
    assert usage[GPU] == pytest.approx(410)
    assert figures["utilisation"][GPU] == pytest.approx(410 / 800)


def test_without_the_option_a_share_takes_a_whole_gpu(replay):
    _, runs = replay(SHARES)
    assert [run["start"] for run in runs] == ["0", "1", "2", "100", "100"]
    assert list(runs[0]) == ["name", "node", "start", "end"]


@pytest.mark.parametrize("options", [(), ("--share-gpus",)])
@pytest.mark.parametrize(("movable", "start", "moves"), [("yes", "50", 1), ("", "1000", 0)])
def test_a_whole_node_job_starts_on_a_fragmented_cluster(replay, options, movable, start, moves):
    small = ["a0,1,1000,0,1000", "a1,1,1000,1,10", "b0,1,600,2,1002"]
    figures, runs = replay([*(f"{pod},{movable}" for pod in small), "job,2,1000,20,120"], *options)
    assert [run["start"] for run in runs if run["name"] == "job"] == [start]
    assert (figures["moves"], figures["preemptions"]) == (moves, 0)
    assert [run["start"] for run in runs[3:] if run["name"] != "job"] == ["50"] * moves


@pytest.mark.parametrize(
    ("pod", "gpus", "cause"),
    [
        ("p,1,1001,0,1", 2, "line 2, column gpu_milli: a share of one GPU is at most 1000"),
        ("p,1,0.5,0,1", 2, "line 2, column gpu_milli: '0.5' is not a whole number"),
        ("p,1,500,0,1,maybe", 2, "line 2, column movable: 'maybe' is neither true nor false"),
        ("p,1,500,0,1", 10**9, "line 2, column gpu: with --share-gpus a node has at most 128"),
    ],
)
def test_a_bad_cell_is_named(replay, pod, gpus, cause):
    with pytest.raises(MoorageError, match=cause):
        replay([pod], "--share-gpus", gpus=gpus)
