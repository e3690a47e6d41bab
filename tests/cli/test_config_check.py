"""`moorage config check`, run as a user runs it."""

from pathlib import Path

import pytest

from tests.support import run_moorage

GOOD = "partitions:\n- queues:\n  - name: lab\n    properties: {preemption.delay: soon}\n"


def check(*arguments, stdin=""):
    return run_moorage("config", "check", *arguments, input=stdin)


def test_a_warning_fails_only_a_strict_check():
    done = check("-", stdin=GOOD)
    assert (done.returncode, "queues 2" in done.stdout) == (0, True)
    assert ":4: preemption.delay is 'soon'" in done.stderr
    assert check("--strict", "-", stdin=GOOD).returncode == 1


def test_a_mistake_is_one_line_with_file_line_and_cause(tmp_path):
    file = tmp_path / "queues.yaml"
    file.write_text(GOOD.replace("properties", "propertys"))
    done = check(file)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    assert line.endswith(f"{file}:4: unknown key 'propertys'; did you mean 'properties'?")


def test_the_data_of_a_config_map_is_read_without_the_rest_of_it():
    done = check("-", stdin="queues.yaml: |\n" + "".join(f"  {x}\n" for x in GOOD.splitlines()))
    assert (done.returncode, "queues 2" in done.stdout) == (0, True)
    assert ":5: preemption.delay is 'soon'" in done.stderr


@pytest.mark.parametrize("command", ["core", "simulate", "snapshot"])
def test_no_command_takes_an_empty_file_to_mean_no_limits(tmp_path, command):
    empty, trace = tmp_path / "queues.yaml", Path(__file__).parents[2] / "examples/trace"
    empty.write_text("# the generator failed\n")
    arguments = {
        "core": ["--listen=127.0.0.1:0", "--http=127.0.0.1:0"],
        "simulate": ["--nodes", trace / "nodes.csv", "--pods", trace / "pods.csv"],
        "snapshot": ["--out", tmp_path / "out.json", "--kubeconfig", tmp_path / "none"],
    }
    done = run_moorage(command, "--config", empty, *arguments[command])
    assert done.returncode == 1
    assert done.stderr == f"moorage: {empty}: the file is empty, or has no partitions\n"


def test_a_misspelt_resource_gets_a_warning():
    done = check("-", stdin=GOOD + "    resources: {max: {vcores: 1, gpu: 1}}\n")
    assert ":5: vcores is not a usual resource; did you mean vcore?" in done.stderr
    assert "gpu" not in done.stderr
