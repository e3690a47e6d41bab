import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from moorage_api.errors import MoorageError
from moorage_cli import __version__, main
from moorage_cli.cluster.binaries import binary
from moorage_cli.subcommands import command_names, load_command
from tests.support import run_moorage

LOG_SOMETHING = """
import logging, structlog
from moorage_cli.logs import configure_logging
configure_logging()
structlog.get_logger().debug("hidden")
structlog.get_logger().info("shown", name="two\\nlines")
logging.getLogger("library").warning("foreign")
"""


def test_version():
    assert run_moorage("--version").stdout == f"moorage {__version__}\n"


def test_help_lists_every_command_and_imports_nothing_heavy():
    result = run_moorage("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert set(command_names()) <= set(result.stdout.split())
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not {"grpc", "aiohttp", "numpy"} & imported


@pytest.mark.parametrize(
    ("typed", "offered"), [("moorage de", "demo"), ("moorage run --kubec", "--kubeconfig")]
)
def test_the_shell_completes_commands_and_options(typed, offered):
    env = {"COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    result = run_moorage(env={"_MOORAGE_COMPLETE": "complete_bash", **env})
    assert result.stdout.split() == [offered]


def test_run_takes_every_option_of_the_core_and_the_shim():
    def options(command):
        return {option.opts[0] for option in load_command(command).params}

    assert options("run") == (options("core") | options("shim")) - {"--core"}


def test_an_error_inside_task_groups_is_still_one_line(monkeypatch):
    def fail(**_):
        raise ExceptionGroup("", [OSError(), ExceptionGroup("", [MoorageError("the cause")])])

    monkeypatch.setattr(main, "app", fail)
    with pytest.raises(SystemExit, match=r"^moorage: the cause$"):
        main.main()


def test_logs_are_json_lines_when_not_on_a_terminal():
    result = subprocess.run([sys.executable, "-c", LOG_SOMETHING], capture_output=True, text=True)
    records = [json.loads(line) for line in result.stderr.splitlines()]
    assert [(r["event"], r["level"]) for r in records] == [
        ("shown", "info"),
        ("foreign", "warning"),
    ]
    assert records[0]["name"] == "two\nlines"


def test_logs_are_plain_text_on_a_terminal():
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as reader, open(terminal, "wb") as writer:
        subprocess.run([sys.executable, "-c", LOG_SOMETHING], stderr=writer, check=True)
        text = os.read(reader.fileno(), 4096).decode()
    assert "shown" in text
    assert '"event"' not in text


def test_a_kube_bin_without_the_program_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBE_BIN", str(tmp_path))
    with pytest.raises(MoorageError, match=r"KUBE_BIN is .*, which has no etcd"):
        binary("etcd")


def test_the_manual_names_every_command_and_every_option_of_the_pair():
    manual = (Path(__file__).parents[2] / "docs/cli.md").read_text()
    options = [option.opts[0] for option in load_command("run").params]
    assert [name for name in command_names() + options if f"`{name}" not in manual] == []
