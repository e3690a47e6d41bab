"""Runs the Dockerfile's steps in a temporary folder. No container engine is involved."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from moorage_cli import __version__

REPO = Path(__file__).parents[2]
PREFIX = "/opt/moorage"


def build(source, prefix):
    """Carry out the first stage, which ends where the second FROM begins."""
    first_stage = (REPO / "deploy/Dockerfile").read_text().split("\nFROM ")[1]
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    env.pop("PYTHONPATH", None)
    for line in filter(None, first_stage.splitlines()[1:]):
        instruction, _, rest = line.partition(" ")
        if instruction == "COPY":
            *names, target = rest.split()
            for name in names:
                copy = shutil.copytree if (REPO / name).is_dir() else shutil.copy
                copy(REPO / name, source / target)
        elif instruction == "RUN":
            command = rest.replace(PREFIX, str(prefix))
            subprocess.run(command, shell=True, cwd=source, env=env, check=True)
        else:
            assert instruction == "WORKDIR", f"this test cannot carry out {line!r}"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs `moorage` as the image holds it: with no source tree and no development tools."""
    source, prefix = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("prefix")
    build(source, prefix)
    shutil.rmtree(source)

    def run(*args):
        result = subprocess.run([prefix / "bin/moorage", *args], cwd="/", capture_output=True)
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout.decode()

    yield run
    shutil.rmtree(prefix)


def test_the_installed_command_loads_every_subcommand(installed):
    assert installed("--version") == f"moorage {__version__}\n"
    assert "webhook" in installed("--help")


def test_the_installed_demo_shows_pods_a_gang_a_preemption_a_resume_and_fair_sharing(installed):
    output = " ".join(installed("demo", "--once").split())
    for expected in (
        "api runs on cpu-1, cpu-1, cpu-2, cpu-2",
        "too-big waits:",
        "train runs on gpu-1, gpu-1, gpu-2, gpu-2",
        "train is evicted whole (Preempted)",
        "hotfix runs on gpu-",
        "train has 0 pods running",
        "train runs on gpu-1, gpu-1, gpu-2, gpu-2",
        "chat runs on gpu-1, gpu-1, gpu-2, gpu-2",
        "finetune runs on gpu-",
        "web has a share of 500 in 1000, and 2 waiting",
        "lab has a share of 500 in 1000, and 0 waiting",
        "QUEUE GPU-HOURS CORE-HOURS GIB-HOURS",
        "cluster started api, train, hotfix, chat, finetune, llm, nb",
        "replay starts api, train, hotfix, chat, finetune, llm, nb",
    ):
        assert expected in output
        output = output.partition(expected)[2]
