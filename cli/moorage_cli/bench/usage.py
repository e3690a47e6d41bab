"""CPU time and memory of a process and all below it, from /proc. Elsewhere they are unknown."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


def cpu_seconds(pid: int | None) -> float | None:
    ticks = []
    for process in _tree(pid):
        with contextlib.suppress(OSError):
            fields = (process / "stat").read_text().rpartition(")")[2].split()
            ticks.append(int(fields[11]) + int(fields[12]))
    return sum(ticks) / os.sysconf("SC_CLK_TCK") if ticks else None


def memory_mib(pid: int | None, peak: bool = True) -> float | None:
    """Resident memory. The peak is the sum of each process's own."""
    label, kib = "VmHWM:" if peak else "VmRSS:", []
    for process in _tree(pid):
        with contextlib.suppress(OSError, IndexError):
            kib.append(int((process / "status").read_text().split(label)[1].split()[0]))
    return sum(kib) / 1024 if kib else None


def _tree(pid: int | None) -> Iterator[Path]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat") if pid else ():
        with contextlib.suppress(OSError):
            parent = int(stat.read_text().rpartition(")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    todo = [pid] if pid else []
    while todo:
        current = todo.pop()
        todo += children.get(current, [])
        yield Path(f"/proc/{current}")
