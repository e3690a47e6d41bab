"""Taking reserved room back from the pods that it was lent to, once it is due."""

from math import inf

from moorage_core.actions.evict import Evict
from moorage_core.actions.victims import Victims
from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.reservation import Reservation
from moorage_core.cluster.transaction import Transaction
from moorage_core.jobs.jobs import Jobs
from moorage_core.model import Ask, Node
from moorage_core.model.resource import covers
from moorage_core.pending.topics import At
from moorage_core.pending.wait import Wait
from moorage_core.placement.precedence import LATE
from moorage_core.placement.timeline import is_guest
from moorage_core.quota.policy import VictimRule


class Backfill:
    def __init__(self, cluster: Cluster, jobs: Jobs, evict: Evict) -> None:
        self._cluster, self._jobs, self._evict = cluster, jobs, evict

    def take_back_when_due(self, reservation: Reservation, wait: Wait) -> None:
        """With no date, it is due when only borrowers are in the way."""
        now = self._cluster.clock.now
        if reservation.place:
            return
        dates = (reservation.start, reservation.start + LATE)
        wait.sources += [At(date) for date in dates if now < date < inf][:1]
        if now < reservation.start < inf or not reservation.borrowers:
            return
        with Transaction(self._cluster) as tx:
            victims = Victims(tx, self._jobs, VictimRule())
            clear = [self._clear(tx, victims, reservation, node) for node in reservation.amounts]
            chosen = list(victims.taken)
        # A pod that took over a borrower's hold has a limit that runs a little longer.
        wait.sources += [At(ask.end) for ask in reservation.borrowers if now < ask.end < inf]
        if not chosen or not (reservation.is_dated or all(clear)):
            return
        if (ready := self._evict.ready_at(chosen)) > now:
            wait.sources += [At(ready)] if ready < inf else []
            return
        who = reservation.app.name or reservation.app.id
        message = f"it was backfilled into room that is now due to {who}"
        self._evict.evict(chosen, message)

    def _clear(self, tx: Transaction, victims: Victims, due: Reservation, node: Node) -> bool:
        """Takes the fewest borrowers that must go from the node, the newest first."""
        needed, now = tuple(due.amounts[node].items()), self._cluster.clock.now
        borrowers = [ask for ask in reversed(node.asks.values()) if ask in due.borrowers]
        for ask in sorted(borrowers, key=lambda ask: not _is_going(ask)):
            if covers(node.free, needed) or ask in tx.removed:
                continue
            if _is_going(ask):
                tx.remove(ask)
            elif is_guest(ask) or ask.end <= now:
                victims.take(victims.victim_of(ask))
        return covers(node.free, needed)


def _is_going(ask: Ask) -> bool:
    return ask.evicted or ask.terminating
