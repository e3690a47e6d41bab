"""Gangs as si.v1 clients build them: placeholder pods take the room, and real pods replace them.

A placeholder is a real pod to its client. So the core only asks for its release, and it keeps its
room until the client confirms.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

from moorage_api.quantity import format_quantity
from moorage_core.actions.allocate import Allocate
from moorage_core.cluster.cluster import Cluster
from moorage_core.engine.commands import PlaceholderSpec
from moorage_core.engine.states import COMPLETING_SECONDS, States
from moorage_core.model import Application, AppState, Ask, AskState, Node, Queue
from moorage_core.model.blocker import REPLACING
from moorage_core.model.decisions import ReleaseCause, Released
from moorage_core.model.resource import covers
from moorage_core.pending.pending import Pending

TIMEOUT_MESSAGE = "ResourceReservationTimeout"  # YuniKorn's clients match on these words


class _TaskGroup:
    """Each is a set that keeps its order."""

    def __init__(self) -> None:
        self.unplaced: dict[Ask, None] = {}  # placeholders with no node yet
        self.vacant: dict[Ask, None] = {}  # placeholders that a real pod may replace
        self.members: dict[Ask, None] = {}  # real pods that wait for one


class Placeholders:
    def __init__(
        self,
        cluster: Cluster,
        pending: Pending,
        allocate: Allocate,
        states: States,
        drop: Callable[[Ask, ReleaseCause, str], None],
        app: Application,
        spec: PlaceholderSpec,
    ) -> None:
        self._cluster, self._clock, self._pending = cluster, cluster.clock, pending
        self._allocate, self._states, self._drop = allocate, states, drop
        self._app, self._spec, app.managed = app, spec, True
        self._groups: defaultdict[str, _TaskGroup] = defaultdict(_TaskGroup)
        self._standing: dict[Ask, None] = {}  # placeholders on nodes, leaving or not
        self._leaving: dict[Ask, Ask | None] = {}  # each with the pod that gets its room, if any
        self._heirs: dict[Ask, Node] = {}
        self._replacing: Ask | None = None
        self._overdue = False  # it would have completed by now, but for its placeholders

    def keeps(self, ask: Ask) -> bool:
        """Whether a waiting pod stays out of the order."""
        if not ask.pod_set:
            return False
        group = self._groups[ask.pod_set]
        if ask.placeholder:
            is_first = not group.unplaced and not group.vacant
            group.unplaced[ask] = None
            if is_first:
                self._recall_members(ask.pod_set)
            return False
        if not group.unplaced and not group.vacant:
            return False
        group.members[ask] = None
        self._match(group)
        return True

    def withdrawn(self, ask: Ask) -> None:
        self._groups[ask.pod_set].members.pop(ask, None)
        if self._heirs.pop(ask, None):
            self._clock.cancel((self, ask))
            self._leaving |= {old: None for old, heir in self._leaving.items() if heir is ask}

    def bound(self, ask: Ask) -> bool:
        """Whether the application may now count as running."""
        if self._app.queue.settings.paused:  # a gang that has begun carries on
            for lane in self._pending.order.lanes_of(self._app):
                self._pending.order.retry(lane)
        if not ask.placeholder:
            replacing, self._replacing = self._replacing, None
            return ask is not replacing or self._runs_others(ask)
        if not self._standing and self._app.state is AppState.ACCEPTED and self._spec.timeout:
            self._clock.set(self, self._clock.now + self._spec.timeout, self._time_out)
        self._standing[ask] = None
        group = self._groups[ask.pod_set]
        group.unplaced.pop(ask, None)
        if ask not in self._leaving:
            group.vacant[ask] = None
            self._match(group)
        total = self._spec.total
        return bool(total) and covers(self._app.allocated, total)

    def released(self, ask: Ask) -> None:
        app = self._app
        heir = self._leaving.pop(ask, None)
        if heir is not None and heir in self._heirs:
            # Timers fire before anything is placed, so nobody else can take the room.
            self._clock.set((self, heir), self._clock.now, lambda: self._replace(heir))
        if ask.placeholder:
            self._forget(ask)
        if app.state in (AppState.FAILING, AppState.RESUMING) or self._overdue:
            self._end_when_all_have_left()
        elif not ask.placeholder and self._standing and len(app.asks) == len(self._standing):
            self._states.set(app, AppState.COMPLETING)
            self._clock.set(app, self._clock.now + COMPLETING_SECONDS, self._give_up_leftovers)

    def close(self) -> None:
        self._app.managed = False
        for name in (self, (self, "end"), *((self, heir) for heir in self._heirs)):
            self._clock.cancel(name)

    def _runs_others(self, heir: Ask) -> bool:
        """As in YuniKorn, one replacement does not start a gang that is still short of room."""
        if self._app.state is not AppState.ACCEPTED:
            return True
        pods = (ask for ask in self._app.asks.values() if not ask.placeholder)
        return any(ask.binding and ask is not heir for ask in pods)

    def _recall_members(self, pod_set: str) -> None:
        """Real pods that came before their placeholders wait for them too."""
        for ask in list(self._app.asks.values()):
            if ask.pod_set == pod_set and ask.lane is not None and not ask.placeholder:
                self._pending.remove(ask)
                self._pending.add(ask, REPLACING if self.keeps(ask) else None)

    def _match(self, group: _TaskGroup) -> None:
        while group.members and group.vacant:
            member, placeholder = next(iter(group.members)), next(iter(group.vacant))
            del group.vacant[placeholder]
            if placeholder.evicted or placeholder.binding is None:
                continue
            if covers(dict(placeholder.shape.requests), member.shape.requests):
                del group.members[member]
                self._heirs[member] = placeholder.binding.node
                self._dismiss(placeholder, f"replaced by {member.key}", member)
            else:
                self._dismiss(placeholder, f"too small for {member.key}")
        if not group.vacant and not group.unplaced and group.members:
            self._clock.set((self, group), self._clock.now, lambda: self._let_go(group))

    def _let_go(self, group: _TaskGroup) -> None:
        """No placeholder is left for these pods, so they look for room like any other."""
        if not group.vacant and not group.unplaced and not self._app.removed:
            members, group.members = group.members, {}
            for member in members:
                self._pending.enqueue(member)

    def _dismiss(self, ask: Ask, message: str, heir: Ask | None = None) -> None:
        cause = ReleaseCause.PLACEHOLDER_REPLACED if heir else ReleaseCause.TIMEOUT
        self._leaving[ask] = heir
        self._groups[ask.pod_set].vacant.pop(ask, None)
        if not ask.evicted:
            ask.evicted = True
            self._cluster.emit(Released(self._cluster.name, ask.key, self._app.id, cause, message))

    def _forget(self, placeholder: Ask) -> None:
        group = self._groups[placeholder.pod_set]
        group.unplaced.pop(placeholder, None)
        group.vacant.pop(placeholder, None)
        self._standing.pop(placeholder, None)
        if not self._standing:
            self._clock.cancel(self)
        self._match(group)

    def _replace(self, heir: Ask) -> None:
        node = self._heirs.pop(heir)
        allowed = heir.shape.spec.required_node in ("", node.name)
        closed = not node.removed and self._cluster.nodes.windows.closed_to(heir) >> node.index & 1
        if allowed and not closed and self._allocate.try_node(heir, node):
            self._replacing = heir
        else:
            self._pending.enqueue(heir, urgent=True)

    def _time_out(self) -> None:
        app = self._app
        if app.state is not AppState.ACCEPTED:
            self._dismiss_unused(self._standing)
            return
        soft = self._spec.soft
        self._states.set(app, AppState.RESUMING if soft else AppState.FAILING, TIMEOUT_MESSAGE)
        # A soft gang's application goes on, and so do those of its pods that are in no task group.
        doomed = [ask for ask in app.asks.values() if ask.pod_set or not soft]
        self._dismiss_unused(ask for ask in doomed if ask.state is AskState.BOUND)
        for ask in doomed:
            if ask.state is not AskState.BOUND:
                self._drop(ask, ReleaseCause.TIMEOUT, "its gang found no room in time")

    def _give_up_leftovers(self) -> None:
        self._overdue = True
        self._dismiss_unused(self._standing)
        self._end_when_all_have_left()

    def _dismiss_unused(self, asks: Iterable[Ask]) -> None:
        for ask in asks:
            if ask not in self._leaving:
                self._dismiss(ask, "its gang timed out")

    def _end_when_all_have_left(self) -> None:
        if not self._leaving:
            self._clock.set((self, "end"), self._clock.now, self._end)

    def _end(self) -> None:
        states, app = self._states, self._app
        self._overdue = False
        if app.state is AppState.FAILING:
            states.remove(app, AppState.FAILED, TIMEOUT_MESSAGE)
        elif app.state is AppState.COMPLETING:
            states.remove(app, AppState.COMPLETED, "")
        elif app.state is AppState.RESUMING:
            states.set(app, AppState.ACCEPTED)
            if app.allocated:
                states.set(app, AppState.RUNNING)


def check_queue(queue: Queue, spec: PlaceholderSpec) -> str:
    """Why a gang could take part of its room there and never get the rest, if it could."""
    if spec.total and queue.settings.sort_policy != "fifo":
        return f"queue {queue.path} shares fairly, and placeholders need a fifo queue"
    for each in queue.lineage:
        for name, amount in spec.total:
            if amount > each.max.get(name, amount):
                needs, limit = (format_quantity(name, n) for n in (amount, each.max[name]))
                return f"the gang needs {needs} {name}, and queue {each.path} allows {limit}"
    return ""
