"""What was sent and what came back, and the check of every placement."""

from __future__ import annotations

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from moorage_api.errors import MoorageError
from moorage_cli.bench.workload import Node, Pod


class BenchError(MoorageError):
    """The scheduler under test did something wrong, or stopped answering."""


class Ledger:
    """Recording is kept cheap, since it shares the machine with what it measures."""

    def __init__(self, nodes: Iterable[Node], patience: float) -> None:
        self.nodes = {node.name: node for node in nodes}
        self.pods: dict[str, Pod] = {}
        self.placed_at: dict[str, float] = {}
        self.refused_at: dict[str, float] = {}
        self.departures = 0
        self._accepted = 0
        self._moves: list[tuple[str, str | None]] = []  # (pod, its node, or None as it leaves)
        self._patience = patience
        self._news = asyncio.Event()

    def expect(self, pods: Iterable[Pod]) -> None:
        self.pods.update((pod.name, pod) for pod in pods)

    def accepted(self, count: int) -> None:
        """That many more nodes or applications were taken in."""
        self._accepted += count
        self._news.set()

    def placed(self, pod: str, node: str) -> None:
        self._moves.append((pod, node))
        self.placed_at[pod] = time.perf_counter()
        self._news.set()

    def refused(self, pod_or_app: str) -> None:
        """The scheduler said that it has to wait."""
        self.refused_at.setdefault(pod_or_app, time.perf_counter())
        self._news.set()

    def left(self, pod: str) -> None:
        self._moves.append((pod, None))
        self.departures += 1

    async def until(self, done: Callable[[], bool]) -> None:
        """Waits for as long as answers keep coming."""
        while not done():
            self._news.clear()
            try:
                async with asyncio.timeout(self._patience):
                    await self._news.wait()
            except TimeoutError:
                raise BenchError(
                    f"no answer for {self._patience:g} s, "
                    f"with {len(self.placed_at)} of {len(self.pods)} pods placed"
                ) from None

    async def until_accepted(self, count: int) -> None:
        await self.until(lambda: self._accepted >= count)
        self._accepted -= count

    async def until_placed(self, count: int) -> None:
        await self.until(lambda: len(self.placed_at) >= count)

    def check(self) -> None:
        """Replays every move, so that a node that was overfull for a moment is caught too."""
        seen: set[str] = set()
        running: dict[str, str] = {}
        cpu: Counter[str] = Counter()
        memory: Counter[str] = Counter()
        for name, host in self._moves:
            if name not in self.pods:
                raise BenchError(f"{name} was never asked for")
            pod = self.pods[name]
            if host is None:
                if was := running.pop(name, None):
                    cpu[was] -= pod.cpu
                    memory[was] -= pod.memory
                continue
            if name in seen:
                raise BenchError(f"{name} was placed twice")
            if host not in self.nodes:
                raise BenchError(f"{name} was placed on {host}, which does not exist")
            seen.add(name)
            running[name] = host
            cpu[host] += pod.cpu
            memory[host] += pod.memory
            if cpu[host] > self.nodes[host].cpu or memory[host] > self.nodes[host].memory:
                raise BenchError(f"{name} overfilled {host}")
        self._check_gangs(seen)
        self._check_apart(running)

    def _check_gangs(self, placed: set[str]) -> None:
        for app, count in Counter(self.pods[name].app for name in placed).items():
            if count < app.gang:
                raise BenchError(f"only {count} of gang {app.name}'s {app.gang} pods were placed")

    def _check_apart(self, running: dict[str, str]) -> None:
        hosts: dict[str, list[str]] = defaultdict(list)
        for name, host in running.items():
            if self.pods[name].apart:
                hosts[self.pods[name].app.name].append(host)
        zones = {node.zone for node in self.nodes.values()}
        for app, used in hosts.items():
            if len(set(used)) < len(used):
                raise BenchError(f"two pods of {app} share a node, against their anti-affinity")
            counts = Counter(self.nodes[host].zone for host in used)
            if max(counts.values()) - min(counts[zone] for zone in zones) > 1:
                raise BenchError(f"the pods of {app} are not spread evenly over the zones")
