"""What the timeline has set aside, as people are told of it."""

from moorage_api.quantity import rounded_up
from moorage_api.v1.query_pb2 import ReservationInfo
from moorage_core.cluster.reservation import Reservation
from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Application, Ask, Resource
from moorage_core.model.resource import add
from moorage_core.query.advice import count

NODES_NAMED = 3


def reservations_by_application(s: Scheduler) -> dict[Application, Reservation]:
    """The soonest of each. A StrictFIFO head's claim on quota sets no room aside."""
    with_room = (each for each in s.timeline.of.values() if each.placements)
    return {each.app: each for each in sorted(with_room, key=lambda each: -each.start)}


def reservation_of(s: Scheduler, subject: Ask | Application) -> ReservationInfo | None:
    """A pod shares its job's."""
    if isinstance(subject, Application):
        found = reservations_by_application(s).get(subject)
    else:
        found = s.timeline.of.get(subject) or s.timeline.of.get(subject.app or subject)
    return reservation_info(found) if found and found.placements else None


def reservation_info(reservation: Reservation) -> ReservationInfo:
    nodes, pods = sorted(node.name for node in reservation.amounts), len(reservation.placements)
    where = ", ".join(nodes[:NODES_NAMED])
    if len(nodes) > NODES_NAMED:
        where += f" and {count(len(nodes) - NODES_NAMED, 'more node')}"
    if reservation.nominated:
        terms = "It starts when the preempted pods have left"
    elif reservation.is_dated:
        terms = "Other jobs may use that room only if they give it back in time"
    else:
        terms = "It has no date, because pods there declare no run-time limit"
    return ReservationInfo(
        start=reservation.start if reservation.is_dated else 0,
        nodes=nodes,
        pods=pods,
        resources=rounded_up(reserved_amounts(reservation)),
        nominated=reservation.nominated,
        summary=f"room for {count(pods, 'pod')} is reserved for it on {where}. {terms}",
    )


def reserved_amounts(reservation: Reservation) -> Resource:
    total: Resource = {}
    for amounts in reservation.amounts.values():
        add(total, amounts.items())
    return total
