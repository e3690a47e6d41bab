"""A LocalQueue: what its Workloads use, and what they have used, which halves each half-life."""

from dataclasses import dataclass, field
from math import inf

from moorage_api.quantity import CPU
from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.model import Resource, split_key

_FORGOTTEN = 1e-6
"""Of a core, a GPU or a byte. Without a floor an idle queue would be sampled for ever."""


@dataclass(slots=True, eq=False)
class LocalQueue:
    name: str
    defined: bool = False
    weight: float = 1.0
    workloads: int = 0
    reserved: Resource = field(default_factory=dict)
    admitted: Resource = field(default_factory=dict)
    consumed: dict[str, float] = field(default_factory=dict)
    """By resource, in whole units."""
    sampled: float = 0.0
    told: float = 0.0
    """The time of the last past usage that it gave or took. A stored one must be newer to count."""
    past_usage: float = 0.0
    """Its sort key: the weighted sum of `consumed`, over its own weight."""

    def sample(self, now: float, settings: pb.AdmissionFairSharing) -> None:
        """It is also called before `admitted` changes, so short jobs count for their time."""
        part = _part(max(now - self.sampled, 0), settings) if settings.half_life else 1.0
        self.sampled = max(now, self.sampled)
        self.consumed = {name: amount * (1 - part) for name, amount in self.consumed.items()}
        self._add(self.admitted, part if settings.half_life else 0)

    def charge_entry(self, usage: Resource, settings: pb.AdmissionFairSharing) -> None:
        """One sample's worth at once, or a burst would all be admitted before the next sample."""
        if settings.half_life:
            self._add(usage, _part(settings.sampling_interval, settings))

    def weigh(self, settings: pb.AdmissionFairSharing) -> None:
        weights = settings.resource_weights
        total = sum(weights.get(name, 1) * self.consumed[name] for name in sorted(self.consumed))
        self.past_usage = total / self.weight if self.weight else inf

    def _add(self, usage: Resource, part: float) -> None:
        for key, amount in usage.items():
            name = split_key(key)[1]
            whole = amount / 1000 if name == CPU else amount
            self.consumed[name] = self.consumed.get(name, 0) + whole * part
        running = {split_key(key)[1] for key in (*usage, *self.admitted)} if part else ()
        self.consumed = {
            name: amount
            for name, amount in self.consumed.items()
            if amount >= _FORGOTTEN or (amount and name in running)
        }


def _part(seconds: float, settings: pb.AdmissionFairSharing) -> float:
    return float(1 - 0.5 ** (seconds / settings.half_life))
