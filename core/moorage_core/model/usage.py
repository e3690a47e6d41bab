"""Resource-seconds by instance type."""

from __future__ import annotations

from dataclasses import dataclass, field

from moorage_core.model.ask import Ask, AskState


@dataclass(slots=True)
class Usage:
    by_type: dict[str, dict[str, float]] = field(default_factory=dict)
    # Running asks were counted up to here when a snapshot replaced them.
    settled: float = 0.0

    def count(self, ask: Ask, now: float) -> None:
        """Add the time since the ask was last metered. What was never published adds nothing."""
        binding = ask.binding
        if binding is None or ask.state is not AskState.BOUND or ask.hold or now <= ask.metered:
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
        return Usage({kind: dict(totals) for kind, totals in self.by_type.items()}, self.settled)
