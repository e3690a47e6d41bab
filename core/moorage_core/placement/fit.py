"""Whether a request can start now: its quota and its room, given what is set aside for others."""

from collections.abc import Iterable

from moorage_core.cluster.reservation import Placement
from moorage_core.cluster.transaction import Transaction
from moorage_core.model import Ask, Blocker, Shape
from moorage_core.placement.gang import place_gang
from moorage_core.placement.one_pod import choose
from moorage_core.placement.request import PodSetRequest, Request
from moorage_core.placement.reserved_quota import quota_refuses
from moorage_core.placement.reserved_room import rooms
from moorage_core.placement.room import could_ever_fit
from moorage_core.placement.timeline import Timeline


def fit(tx: Transaction, timeline: Timeline, request: Request) -> list[Placement] | Blocker | None:
    """Its placements, which stay in the transaction; or what refuses quota; or None for no room."""
    blocker = request.refusal or quota_refuses(tx, timeline, request)
    if blocker is None and request.app.queue.external:
        pods = (each.sample for each in request.pod_sets if not each.sample.hold)
        blocker = next(filter(None, map(request.app.account.refuses_pod, pods)), None)
    return blocker or place(tx, timeline, request)


def place(tx: Transaction, timeline: Timeline, request: Request) -> list[Placement] | None:
    own = timeline.of.get(request.owner)
    for room in rooms(timeline, request):
        placements = place_gang(tx, request, room, own.placements if own else ())
        if placements is not None:
            return placements
    return None


def placeable_first(
    tx: Transaction, timeline: Timeline, request: Request, pods: Iterable[Ask]
) -> list[Ask]:
    """Those that fit side by side, smallest first; then those that some node could ever take."""
    cluster, capacity = tx.cluster, tx.cluster.partition.capacity

    def size(ask: Ask) -> tuple[float, float, str]:
        shares = (amount / (capacity.get(name) or 1) for name, amount in ask.shape.requests)
        return max(shares, default=0), ask.created, ask.name

    ordered, start = sorted(pods, key=size), tx.checkpoint()
    room = timeline.open_room.without(timeline.closed_to(request))
    possible: dict[Shape, bool] = {}
    for ask in ordered:
        if ask.shape not in possible:
            refused = request.app.account.refuses_pod(ask)
            node = None if refused else choose(cluster.nodes, ask, room, cluster.clock.now)
            if node is not None:
                tx.place(ask, node)
            else:
                possible[ask.shape] = could_ever_fit(cluster.nodes, [PodSetRequest(ask, 1)])
    ordered.sort(key=lambda ask: 0 if tx.is_placed(ask) else 2 - possible[ask.shape])
    tx.rollback(start)
    return ordered
