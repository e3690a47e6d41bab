"""What a scenario can do to the scheduler under test."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import TypeVar

from moorage_cli.bench.ledger import BenchError, Ledger
from moorage_cli.bench.workload import App, Pod
from moorage_cli.cluster.process import Process

T = TypeVar("T")
Send = Callable[[], Coroutine[None, None, None]]

BATCH = 1000


class Driver(ABC):
    """Speaks one target's protocol, and writes its answers in the ledger. Nodes are in place."""

    def __init__(self, ledger: Ledger, pid: int | None = None) -> None:
        self.ledger = ledger
        self.pid = pid  # of the scheduler, where the harness started it

    @abstractmethod
    async def add_apps(self, apps: Sequence[App]) -> None:
        """Returns once they are accepted."""

    @abstractmethod
    def stage(self, pods: Sequence[Pod]) -> Send:
        """Encodes the pods now, so that sending them costs the clock as little as it can."""

    @abstractmethod
    async def finish(self, pods: Sequence[Pod]) -> None:
        """Ends running pods."""

    async def start(self) -> None:
        """Returns once the scheduler is ready for a pod."""
        return

    async def burst(self, pods: Sequence[Pod]) -> float:
        """Hands over all the pods at once, and gives the time at which the clock starts."""
        send = self.stage(pods)
        started = time.perf_counter()
        await send()
        return started


def check_alive(process: Process) -> None:
    if not process.running:
        last_line = process.output().strip().rpartition("\n")[2]
        raise BenchError(f"{process.name} exited: {last_line}") from None


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))
