"""Looking at processes through `ps`, which Linux and macOS both have."""

import subprocess
from typing import NamedTuple


class Listed(NamedTuple):
    pid: int
    parent: int
    group: int
    words: list[str]


def living():
    command = ["ps", "-A", "-ww", "-o", "stat=,pid=,ppid=,pgid=,args="]
    rows = map(str.split, subprocess.check_output(command, text=True).splitlines())
    return [Listed(*map(int, row[1:4]), row[4:]) for row in rows if not row[0].startswith("Z")]


def children(pid):
    return [process for process in living() if process.parent == pid]


def all_gone(processes):
    return not {process.pid for process in processes} & {process.pid for process in living()}
