"""`moorage simulate`, as a user runs it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from moorage_api.errors import MoorageError
from tests.support import run_moorage

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples" / "trace"
SNAPSHOT = Path(__file__).with_name("snapshot-v1.json")
BLOCKED_GANG = [
    "old,2,0,100,100",
    "g0,4,1,51,50,g",
    "g1,4,1,51,50,g",
    "long,1,2,502,500",
    "short,1,3,53,50",
]


@pytest.mark.parametrize(
    ("policy", "starts"),
    [
        ("backfill", {"short": "3", "g0": "100", "long": "150"}),
        ("strict", {"g0": "100", "long": "150", "short": "150"}),
        ("best-effort", {"long": "2", "short": "3", "g0": "502"}),
    ],
)
def test_each_policy_gives_its_own_schedule(simulate, policy, starts):
    _, runs = simulate(BLOCKED_GANG, "--policy", policy)
    assert {name: start for name, _, start, _ in runs if name in starts} == starts


def test_the_figures_are_those_of_the_schedule(simulate):
    figures, _ = simulate(["p,4,0,100,,,,T4", "q,2,0,100,,,,T4"])
    assert figures["waits_by_size"]["1 pod"] == {
        "jobs": 2, "mean": 50, "p50": 0, "p95": 100, "max": 100
    }  # fmt: skip
    assert figures["utilisation"]["nvidia.com/gpu"] == pytest.approx(600 / 1600)
    assert figures["fragmentation"] == pytest.approx(200 / 1000)
    assert figures["usage_by_instance_type"]["T4"]["nvidia.com/gpu"] == 600


def test_a_pod_that_overruns_is_evicted_and_runs_again(simulate):
    figures, runs = simulate([*BLOCKED_GANG[:3], "liar,1,2,502,10"])
    assert [run[2:] for run in runs if run[0] == "liar"] == [("2", "100"), ("150", "650")]
    assert figures["preemptions"] == 1


@pytest.mark.parametrize("policy", ["backfill", "strict"])
def test_a_pod_that_could_never_fit_is_reported_and_blocks_nothing(simulate, policy):
    figures, runs = simulate(["huge,5,0,9", "odd,1,0,9,,,,H100", "p,1,1,9"], "--policy", policy)
    assert runs == [("p", "a", "1", "9")]
    assert "2 Insufficient nvidia.com/gpu" in figures["never_ran"]["huge"]
    assert "node affinity" in figures["never_ran"]["odd"]


def test_a_pod_for_an_unknown_queue_is_reported(simulate):
    figures, runs = simulate(["p,1,0,9,,,nope"], "--config", EXAMPLE / "shared.yaml")
    assert runs == []
    assert "nope" in figures["never_ran"]["p"]


def test_names_stay_text_in_the_csv_and_the_page(simulate, tmp_path):
    page = tmp_path / "page.html"
    _, runs = simulate(["=1+1,1,0,9,,,<b>q</b>", "<script>,9,0,9"], "--html", page)
    assert runs[0][0] == "'=1+1"
    assert "&lt;script&gt;" in page.read_text()
    assert "<script>" not in page.read_text()
    assert "<b>" not in page.read_text()


def test_a_snapshot_of_version_1_still_opens(simulate):
    figures, runs = simulate(None, "--snapshot", SNAPSHOT, "--assume-runtime", 60)
    assert runs == [("lab/runs", "a", "-100", "300"), ("lab/waits", "a", "300", "360")]
    assert figures["waits_by_queue"]["root.lab"]["max"] == 350


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "has version 2; this release reads 1"),
        ("moorage-snapshot", "other", "is not a file that"),
        ("]}", "", "is not JSON"),
        ("add_node", "add_nod", "command 1: .*add_nod"),
        ('"shape": "1"', '"shape": "7"', "command 4 .*shape 7"),
    ],
)
def test_a_damaged_snapshot_is_refused_with_the_cause(simulate, tmp_path, old, new, message):
    damaged = tmp_path / "damaged.json"
    damaged.write_text(SNAPSHOT.read_text().replace(old, new))
    with pytest.raises(MoorageError, match=message):
        simulate(None, "--snapshot", damaged)


def test_two_queue_files_are_compared_and_every_run_gives_the_same_output():
    arguments = ["simulate", "--nodes", EXAMPLE / "nodes.csv", "--pods", EXAMPLE / "pods.csv"]
    arguments += [
        "--json",
        "--config",
        EXAMPLE / "shared.yaml",
        "--config",
        EXAMPLE / "capped.yaml",
    ]
    first, second = (run_moorage(*arguments, env={"PYTHONHASHSEED": seed}) for seed in "12")
    assert first.stdout == second.stdout
    shared, capped = (run["waits_by_queue"] for run in json.loads(first.stdout)["runs"])
    assert capped["research"]["mean"] > shared["research"]["mean"]


def test_the_example_trace_is_what_its_script_writes(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts" / "generate_trace.py", tmp_path], check=True)
    for name in ("nodes.csv", "pods.csv", "scattered.csv"):
        assert (tmp_path / name).read_text() == (EXAMPLE / name).read_text()


def test_figures_count_from_the_first_pod_when_times_are_since_the_epoch(simulate):
    figures, runs = simulate(["p,4,1700000000,1700000100"])
    assert runs == [("p", "a", "1700000000", "1700000100")]
    assert figures["seconds"] == 100
    assert figures["utilisation"]["nvidia.com/gpu"] == pytest.approx(0.5, abs=1e-4)


def test_an_output_never_replaces_an_input(simulate, tmp_path):
    with pytest.raises(MoorageError, match="given twice"):
        simulate(["p,1,0,9"], "--html", tmp_path / "pods.csv")
    assert (tmp_path / "pods.csv").read_text().endswith("p,1,0,9")


def test_a_snapshots_plain_pods_are_each_a_job(simulate):
    figures, _ = simulate(None, "--snapshot", SNAPSHOT)
    assert list(figures["waits_by_size"]) == ["1 pod"]


def test_nodes_added_to_a_snapshot_take_its_waiting_pods(simulate, tmp_path):
    live, more = tmp_path / "live.json", tmp_path / "more.csv"
    text = SNAPSHOT.read_text().replace('"3000"', '"3000", "pods": "1"')
    live.write_text(text.replace('"4000"', '"4000", "pods": "110"'))
    more.write_text("sn,cpu_milli,memory_mib,gpu\nnew,4000,1024,0\n")
    _, runs = simulate(None, "--snapshot", live, "--nodes", more)
    assert runs[1][:3] == ("lab/waits", "new", "0")


def test_usage_before_the_snapshot_is_not_counted(simulate):
    figures, _ = simulate(None, "--snapshot", SNAPSHOT, "--assume-runtime", 60)
    assert figures["usage_by_instance_type"]["m"]["cpu"] == 3000 * 360


def test_a_snapshot_in_which_nothing_ends_shows_what_is_in_use(simulate, tmp_path):
    endless = tmp_path / "endless.json"
    endless.write_text(SNAPSHOT.read_text().replace(', "max_runtime": 400.0', ""))
    figures, _ = simulate(None, "--snapshot", endless)
    assert figures["utilisation"]["cpu"] == 0.75
