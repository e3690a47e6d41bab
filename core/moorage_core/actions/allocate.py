"""Starting what fits.

The binding rule: a pod has a node, a bind time and an instance type together, or none. `try_node`
charges the node and the queues and sets the binding. `allocate` publishes it one step later, unless
a command in between has taken away the pod, its application or its node. A job's pods are placed
and published in one step, so that no command falls between two of them.
"""

from dataclasses import dataclass
from itertools import islice

from moorage_core.cluster import gate
from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.reservation import Placement
from moorage_core.cluster.transaction import Transaction
from moorage_core.jobs.job import Job
from moorage_core.jobs.jobs import Jobs
from moorage_core.jobs.workload import Workload
from moorage_core.model import Ask, AskState, Binding, Node
from moorage_core.model.resource import covers
from moorage_core.pending.pending import Pending
from moorage_core.placement.one_pod import choose
from moorage_core.placement.request import Request
from moorage_core.placement.timeline import Timeline

_HOLDS_TRIED = 8
_WAITING, _PLACED = AskState.WAITING, AskState.PLACED


@dataclass(slots=True)
class Fit:
    """The request has quota, and its pods are placed in the transaction."""

    request: Request
    placements: list[Placement]


class Allocate:
    def __init__(self, cluster: Cluster, timeline: Timeline, jobs: Jobs, pending: Pending) -> None:
        self._cluster, self._nodes, self._clock = cluster, cluster.nodes, cluster.clock
        self._timeline, self._jobs, self._pending = timeline, jobs, pending
        self.placed: Ask | None = None  # the pod that is between `try_node` and `allocate`

    # One pod

    def lone_pod(self, ask: Ask) -> bool:
        """The path of nearly every pod. False if it has not settled the pod's turn."""
        app, timeline = ask.app, self._timeline
        assert app is not None
        if app.managed and (job := self._jobs.of.get(app)) and job.set_of(ask).holds:
            return self._take_hold(job, ask)
        if app.queue.spent:
            return False
        if timeline.of and not timeline.is_plain_for(ask, app.account):
            return False
        room = timeline.room_for(ask) if timeline.windows.ahead else timeline.open_room
        node = choose(self._nodes, ask, room, self._clock.now)
        return node is not None and self.try_node(ask, node)

    def try_node(self, ask: Ask, node: Node) -> bool:
        """Check everything, then change everything, with no command in between."""
        app = ask.app
        assert app is not None
        if ask.state is not _WAITING or node.removed or not covers(node.free, ask.shape.requests):
            return False
        if gate.refuses(app) or app.account.refuses_pod(ask):
            return False
        self._bind(ask, node)
        return True

    def allocate(self) -> None:
        """Publish what `try_node` chose, or undo it."""
        ask = self.placed
        assert ask is not None and ask.app is not None and ask.binding is not None
        if ask.binding.node.removed or gate.refuses(ask.app):
            self.retract()
        else:
            self.placed = None
            self._cluster.publish(ask)

    def retract(self) -> None:
        """Undo the placement that has not been published, if there is one. Its pod waits again."""
        ask, self.placed = self.placed, None
        if ask is not None:
            self._cluster.unbind(ask)
            self._pending.add(ask)

    def node_changed(self, node: Node) -> None:
        """An unpublished placement was judged against the node as it was."""
        if self.placed is not None and self.placed.key in node.asks:
            self.retract()

    # A request

    def commit(self, tx: Transaction, fit: Fit) -> None:
        request, timeline = fit.request, self._timeline
        if isinstance(request.owner, Ask):
            tx.close()
            self._bind(*fit.placements[0])
        else:
            job, placements = self._jobs.of[request.app], tx.commit()
            self._pending.withdraw(request.app)
            timeline.placed(placements)
            for ask, _ in placements:
                if not ask.hold:
                    self._pending.remove(ask)
            if isinstance(job, Workload) and request.assignment is not None:
                job.admit(request.assignment, placements)
                self._jobs.follow_readiness(job)
            elif job.may_hold:
                job.placed(placements)
        timeline.quota_taken(request)

    def _bind(self, ask: Ask, node: Node) -> None:
        self._cluster.bind(ask, Binding(node, self._clock.now, node.instance_type))
        self._pending.remove(ask)
        if self._timeline.of:
            self._timeline.placed([(ask, node)])
        if ask.app is not None and ask.app.managed:
            self._cluster.publish(ask)
        else:
            self.placed = ask

    def _take_hold(self, job: Job, ask: Ask) -> bool:
        """The hold has the room, and in the queue file's queues the quota too."""
        app = job.app
        if gate.refuses(app) or (app.queue.external and app.account.refuses_pod(ask)):
            return False
        holds = islice(job.set_of(ask).holds_for(ask), _HOLDS_TRIED)
        hold = next((each for each in holds if self._suits(each, ask)), None)
        if hold is None:
            job.outgrow_holds(ask)
            return True
        assert hold.binding is not None
        node, grown = hold.binding.node, self._cluster.changes.grown
        was_grown = node in grown
        for each in self._nodes.reserved.get(node, ()):
            if hold in each.borrowers:
                each.borrowers[ask] = None
        job.drop_hold(hold)
        ask.rank = hold.rank
        self._bind(ask, node)
        if not was_grown and hold.shape.requests == ask.shape.requests:
            del grown[node]
        return True

    def _suits(self, hold: Ask, ask: Ask) -> bool:
        assert hold.binding is not None
        if not covers(dict(hold.shape.requests), ask.shape.requests):
            return False
        nodes, rules, bit = self._nodes, ask.shape.rules, 1 << hold.binding.node.index
        if nodes.windows.closed_to(ask) & bit:  # it has come late, or with a longer limit
            return False
        # The hold has stood for it since it was placed, so what it passed is not asked again.
        alike = hold.shape.rules.about_pods == rules.about_pods
        alike = alike and not (rules.claims or rules.device_claims)
        alike = alike and hold.labels.values.items() <= ask.labels.values.items()
        with Transaction(self._cluster) as tx:
            if not alike or nodes.filters.repelled(ask.labels) & bit:
                tx.remove(hold)
            if not alike:
                return bool(nodes.allowed(ask) & bit)
            return bool(nodes.static(ask.shape) & ~nodes.filters.repelled(ask.labels) & bit)
