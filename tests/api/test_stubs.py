import shutil
import subprocess
import sys
from pathlib import Path

REPO = Path(__file__).parents[2]


def check(*args):
    command = [sys.executable, REPO / "scripts/generate_stubs.py", "--check", *args]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_committed_stubs_match_the_protos():
    result = check()
    assert result.returncode == 0, result.stderr


def test_a_changed_proto_makes_its_stubs_stale(tmp_path):
    root = shutil.copytree(REPO / "proto", tmp_path / "proto")
    with (root / "moorage/v1/scheduler.proto").open("a") as proto:
        proto.write("\nmessage AddedLater {}\n")
    result = check("--root", root)
    assert result.returncode == 1
    assert "scheduler_pb2.py" in result.stderr
