"""Resource-seconds: an application's by instance type, and whom the record counts them for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from moorage_core.model.ask import Ask, AskState
from moorage_core.model.resource import Amounts, is_accelerator


class Row(NamedTuple):
    queue: str  # its path
    user: str
    instance_type: str
    flavor: str

    @property
    def series(self) -> tuple[str, str, str]:
        return self.queue, self.instance_type, self.flavor

    @property
    def of_workload(self) -> bool:
        return ".cq=" in self.queue


class Load(NamedTuple):
    """Pods that the record cannot tell apart."""

    row: Row
    amounts: Amounts
    gpus: float


def queue_name(path: str) -> str:
    """As users know it. A ClusterQueue is one queue whatever cohorts it has been in."""
    _, is_cluster_queue, name = path.rpartition(".cq=")
    return name.replace("_dot_", ".") if is_cluster_queue else path


def payer_of(path: str) -> str:
    """A ClusterQueue's path changes with its cohort, and what it has spent must not."""
    return path.rpartition(".")[2] if ".cq=" in path else path


def chief_flavor(flavors: Mapping[str, str], amounts: Amounts) -> str:
    """A pod counts under one flavor: its accelerators', or else that of the first resource."""
    names = sorted((not is_accelerator(name), name) for name, _ in amounts if name in flavors)
    return flavors[names[0][1]] if names else ""


@dataclass(slots=True)
class Usage:
    by_type: dict[str, dict[str, float]] = field(default_factory=dict)
    # Running asks were counted up to here when a snapshot replaced them.
    settled: float = 0.0
    started: float = inf  # when the first of its pods was bound

    def count(self, ask: Ask, now: float) -> None:
        """Add the time since the ask was last metered. What was never published adds nothing."""
        binding = ask.binding
        if binding is None or ask.state is not AskState.BOUND or ask.hold:
            return
        if binding.bind_time < self.started and not ask.placeholder:
            self.started = binding.bind_time
        if now <= ask.metered:
            return
        totals = self.by_type.setdefault(binding.instance_type, {})
        for name, amount in ask.shape.charges:
            totals[name] = totals.get(name, 0.0) + amount * (now - ask.metered)

    def add(self, other: Usage) -> None:
        for kind, amounts in other.by_type.items():
            totals = self.by_type.setdefault(kind, {})
            for name, amount in amounts.items():
                totals[name] = totals.get(name, 0.0) + amount

    def copy(self) -> Usage:
        by_type = {kind: dict(totals) for kind, totals in self.by_type.items()}
        return Usage(by_type, self.settled, self.started)
