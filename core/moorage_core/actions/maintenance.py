"""Maintenance windows open and close.

An open window takes its nodes back from pods that are past their run-time limits, as a reservation
does from its borrowers. The others were there before it was known, and are the admin's to drain.
"""

from functools import partial
from math import inf

from moorage_core.actions.evict import Evict
from moorage_core.actions.victims import Victims
from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.running import could_be_evicted
from moorage_core.cluster.transaction import Transaction
from moorage_core.jobs.jobs import Jobs
from moorage_core.model import Node
from moorage_core.model.node import Window
from moorage_core.quota.policy import VictimRule

_PAUSE = 10.0  # between two passes over the pods of an open window


class Maintenance:
    def __init__(self, cluster: Cluster, jobs: Jobs, evict: Evict) -> None:
        self._cluster, self._clock, self._windows = cluster, cluster.clock, cluster.nodes.windows
        self._jobs, self._evict = jobs, evict

    def put(self, node: Node, windows: tuple[Window, ...]) -> None:
        """In the place of those that it had."""
        windows = tuple(each for each in windows if each.end > self._clock.now)
        ahead, bit = self._windows.ahead, 1 << node.index
        for window in node.windows:
            self._windows.put(window, ahead.get(window, 0) & ~bit)
            if window not in ahead:
                self._clock.cancel(window)
        node.windows = windows
        for window in windows:
            self._windows.put(window, ahead.get(window, 0) | bit)
            self._clock.set(window, window.start, partial(self._follow, window))

    def _follow(self, window: Window) -> None:
        nodes, changes = self._cluster.nodes, self._cluster.changes
        among = nodes.at(nodes.flags(self._windows.ahead[window]).nonzero()[0])
        if self._clock.now < window.end:
            again = max(self._take_back(among), self._clock.now + _PAUSE)
            self._clock.set(window, min(again, window.end), partial(self._follow, window))
            return
        self._windows.put(window, 0)
        changes.version += 1
        for node in among:
            node.windows = tuple(each for each in node.windows if each != window)
            changes.grown[node] = changes.raised[node] = None

    def _take_back(self, nodes: list[Node]) -> float:
        """Returns when there may be more to do."""
        now = self._clock.now
        asks = [a for node in nodes for a in node.asks.values() if a.max_runtime and not a.hold]
        asks = [ask for ask in asks if could_be_evicted(ask)]
        with Transaction(self._cluster) as tx:
            victims = Victims(tx, self._jobs, VictimRule())
            for ask in asks:
                if ask.end <= now and ask not in tx.removed:
                    victims.take(victims.victim_of(ask))
            chosen = list(victims.taken)
        for victim in chosen:
            if not self._evict.ready_at([victim]) <= now:
                return now
            self._evict.evict([victim], "it is past its run-time limit, on a node in maintenance")
        return min((ask.end for ask in asks if ask.end > now), default=inf)
