"""Each scenario at a tiny size. The harness checks every placement itself, and raises."""

import json

import pytest

from moorage_cli.bench.growth import PLAYS
from moorage_cli.bench.plan import carry_out, plan
from moorage_cli.bench.runner import Remote
from moorage_cli.bench.scenarios import SCENARIOS
from moorage_core.server.core import Settings, serve
from tests.support import run_moorage

TINY = {
    "nodes": 20,
    "pods": 40,
    "apps": 4,
    "queues": 2,
    "gang_size": 10,
    "rate": 200,
    "seconds": 0.2,
    "lifetime": 0.01,
}
OVER_GRPC = [
    (name, target)
    for name, scenario in SCENARIOS.items()
    for target in sorted(scenario.targets & {"core", "si"})
]


@pytest.mark.parametrize(("scenario", "target"), OVER_GRPC)
async def test_a_scenario_runs_to_a_checked_result(scenario, target):
    (trial,) = plan([scenario], [target], TINY, remote=True)
    async with serve(Settings()) as core:
        result = await carry_out(trial, 1, None, Remote(core.grpc_address))
        core.engine.check_invariants()
    assert result.figures["pods"] == (0 if scenario == "gang-refusal" else 40)
    assert 0 < result.figures["p50_ms"] <= result.figures["p99_ms"]
    assert result.figures["peak_mib"] is None
    if scenario == "preemption":
        assert result.figures["evictions"] == 40


async def test_the_topology_scenarios_run_to_a_checked_result():
    names = ["topology", "topology-refusal", "topology-preemption"]
    trials = plan(names, ["core"], {"nodes": 200, "gang_size": 30}, remote=False)
    placed, refused, cleared = [(await carry_out(each, 1, None, None)).figures for each in trials]
    assert (placed["pods"], refused["pods"], cleared["evictions"]) == (150, 0, 30)


@pytest.mark.parametrize("more", [{}, {"fair_sharing": True, "topology": True}])
async def test_the_scenarios_of_one_event_run_at_two_sizes(more):
    sizes = {"nodes": 20, "queues": 2, "backlog": 20, "events": 3} | more
    for trial in plan(list(PLAYS), ["core"], sizes, remote=False):
        figures = (await carry_out(trial, 1, None, None)).figures
        assert figures["event_ms"] > 0 and figures["event_ms_at_a_tenth"] > 0


async def test_a_whole_backlog_is_admitted():
    for trial in plan(
        ["admission", "admission-one-cohort"], [], {"queues": 7, "backlog": 70}, False
    ):
        figures = (await carry_out(trial, 1, None, None)).figures
        assert 0 < figures["longest_step_ms"] < 70 * figures["workload_ms"]


def test_the_command_reports_medians_versions_and_plots(tmp_path):
    page = tmp_path / "bench.html"
    sizes = ["--nodes", "10", "--pods", "20", "--seconds", "2", "--runs", "2"]
    done = run_moorage("bench", "burst", "churn", *sizes, "--json", "--html", page)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    burst, churn = report["results"]
    assert (burst["pods"], burst["options"]["seed"], len(burst["runs"])) == (20, 1, 2)
    assert burst["peak_mib"] > 0 and burst["pods_per_s"] > 0
    assert churn["pods"] > 0 and "object_growth_percent" in churn
    assert {"processor", "python", "moorage"} <= set(report["environment"])
    assert page.read_text().count("<svg") == 5
    assert "burst on core, run 2 of 2" in done.stderr


def test_a_trial_that_fails_keeps_the_results_before_it():
    done = run_moorage("bench", "burst", "gang-refusal", "--nodes", 2, "--pods", 4, "--json")
    assert done.returncode == 1 and "as many nodes as --gang-size" in done.stderr
    assert [each["scenario"] for each in json.loads(done.stdout)["results"]] == ["burst"]


def test_the_table_fits_a_terminal():
    done = run_moorage("bench", "churn", "--nodes", 10, "--seconds", 2, env={"COLUMNS": "80"})
    assert "pods/s" in done.stdout and "…" not in done.stdout


def test_churn_logs_no_line_for_each_job():
    done = run_moorage("bench", "churn", "--nodes", 10, "--seconds", 20, "--lifetime", 1)
    assert done.stderr.splitlines() == ["churn on engine, run 1 of 1"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("affinity --target si", "affinity runs only on core"),
        ("--target pair --address 127.0.0.1:0", "--address goes with"),
        ("steady --rate inf", "finite"),
        ("--pid 1", "--pid goes with --address"),
        ("--html .", "it is a folder"),
        ("--nodes 0", "--nodes"),
        ("release-sizes burst --fair-sharing", "--fair-sharing does nothing for release-sizes"),
        ("release-gangs --backlog 10 --nodes 1", "add --nodes"),
    ],
)
def test_a_run_that_cannot_work_is_refused_with_the_cause(arguments, cause):
    done = run_moorage("bench", *arguments.split())
    assert done.returncode != 0
    assert cause in done.stderr and "Traceback" not in done.stderr
