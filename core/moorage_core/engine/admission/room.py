"""Room on nodes for a Workload: what it needs, and waiting for it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.cluster.node_columns import slots
from moorage_core.engine.admission.workload import Wait, Workload
from moorage_core.engine.gang_search import room_for
from moorage_core.model import (
    Ask,
    Blocker,
    Labels,
    Node,
    Resource,
    ShapeSpec,
    WaitReason,
    amounts_of,
)
from moorage_core.model.resource import add
from moorage_core.pending.lanes import Job
from moorage_core.pending.requeue import Topic
from moorage_core.quota.kueue.flavors import constrained_by

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler

Seat = tuple[Ask, Node]
"""A drafted member, and where it would go."""


class Need:
    """The pods that a Workload will have, given its flavors. It keeps their shapes until closed."""

    def __init__(
        self,
        s: Scheduler,
        workload: Workload,
        assigned: Iterable[pb.PodSetAssignment],
        flavors: Mapping[str, pb.Flavor],
    ) -> None:
        self._s, self._app = s, workload.app
        self.counts: dict[Ask, int] = {}  # by a sample of each pod set
        templates = {each.name: each for each in workload.spec.pod_sets}
        for each in assigned:
            if each.count > 0 and (template := templates.get(each.name)) is not None:
                names = sorted(set(each.flavors.values()) & flavors.keys())
                constraints = constrained_by(map(flavors.__getitem__, names), template.constraints)
                spec = ShapeSpec(amounts_of({**template.requests, "pods": 1}), constraints)
                labels = Labels.of(workload.spec.namespace, template.labels)
                sample = s.holds.draft(self._app, each.name, s.shapes.acquire(spec), labels)
                sample.priority = workload.priority
                self.counts[sample] = each.count

    def close(self) -> None:
        for sample in self.counts:
            self._s.shapes.release(sample.shape)

    def drafts(self) -> list[Ask]:
        drafts = []
        for sample, count in self.counts.items():
            for index in range(count):
                hold = self._s.holds.draft(
                    self._app, sample.pod_set, sample.shape, sample.labels, index
                )
                hold.priority = sample.priority
                drafts.append(hold)
        return drafts

    def too_many(self) -> Ask | None:
        """A pod set that would not fit even alone. This costs the same for any count."""
        return next((a for a, count in self.counts.items() if room_for(self._s, a) < count), None)

    def crowded(self) -> list[Ask]:
        """The pod sets that other pods, or storage, can keep off a node."""
        fit = self._s.fit
        return [ask for ask in self.counts if fit.dynamic(ask.shape.rules, ask.labels) != -1]

    def wait(self) -> Wait:
        """Why there is no room."""
        sample = self.too_many()
        if sample is None:
            cause = "the nodes have no room for all of its pods together"
        elif sample.shape.rules.unsupported:
            cause = f"pod set {sample.pod_set} cannot be placed: {sample.shape.rules.unsupported}"
        else:
            count = self.counts[sample]
            pods = "the pod" if count == 1 else f"all {count} pods"
            cause = f"the nodes have no room for {pods} of pod set {sample.pod_set}"
            cause += f" ({self._limit(sample)})"
        return Wait(pb.WORKLOAD_WAIT_REASON_ROOM, f"it has quota, but {cause}")

    def _limit(self, sample: Ask) -> str:
        """Nodes that could never take the pod have no say, or their load would reword it."""
        s, shape = self._s, sample.shape
        if not (allowed := s.room.static(shape)):
            reasons = [each.text for each in s.fit.refusals(shape.rules, sample.labels, {})]
            return "; ".join(sorted(reasons)) or "there are no nodes"
        order, count = s.room.order, self.counts[sample]
        flags = order.flags(allowed)
        short = [
            r[0] for r in shape.requests if slots(order.room.column, (r,), flags).sum() < count
        ]
        names = short or [name for name, _ in shape.requests if name != "pods"]
        return f"those that suit it have too little free {' and '.join(names)}"


class Foothold:
    """A Workload's place in the scheduling order while it lacks room.

    The order wakes it when a change could help, in its fair turn among the queues, and a
    preemptor's room is reserved in its name.
    """

    def __init__(
        self,
        s: Scheduler,
        workload: Workload,
        attempt: Callable[[], Iterator[None]],
        kept: Mapping[str, Ask] | None = None,
        urgent: bool = False,
    ) -> None:
        self._s = s
        self._needs: list[Need] = []
        self.job = Job(
            workload.app,
            workload.priority,
            self,
            attempt=attempt,
            members=list,
            kept={} if kept is None else kept,
            urgent=urgent,
        )
        s.order.add(self.job)

    def park(self, message: str, needs: Sequence[Need]) -> None:
        """Sleep until one of `needs` might be met. It closes them."""
        s, old = self._s, self._needs
        self._needs = list(needs)
        crowded: list[Hashable] = [s.sleep.crowded(ask) for n in needs for ask in n.crowded()]
        blocker = Blocker(WaitReason.NO_NODE, Topic.ANY_ROOM, detail=message)
        s.order.park(self.job, blocker, *crowded)
        s.reporter.parked(self.job)
        for need in old:
            need.close()

    def reserve(self, seats: Iterable[Seat]) -> None:
        """Reserving the same again would look like room coming free, and wake it for ever."""
        room: dict[Node, Resource] = {}
        for ask, node in seats:
            add(room.setdefault(node, {}), ask.shape.requests)
        held = self._s.reservations.held.get(self.job)
        if not room:
            self._s.reservations.drop(self.job)
        elif held is None or held.claim.amounts != room:
            self._s.reservations.claim(self.job, room)

    def close(self) -> None:
        self._s.reservations.drop(self.job)
        self._s.order.remove(self.job)
        for need in self._needs:
            need.close()
