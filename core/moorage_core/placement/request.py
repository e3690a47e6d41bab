"""Pods that must be placed together, which may be just one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf

from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.reservation import Owner
from moorage_core.model import Application, Ask, Blocker, Labels, Node, Resource, Shape
from moorage_core.model.application import limit_of
from moorage_core.model.resource import add
from moorage_core.model.topology import Layout
from moorage_core.quota.kueue.assignment import Assignment, Mode
from moorage_core.quota.policy import Demand


@dataclass(slots=True, eq=False)
class PodSetTopology:
    """What a pod set asks for, and where it is already."""

    layout: Layout
    is_whole: bool = True  # every rank lacks room
    anchor: Node | None = None  # of any member of its group that has room
    taken: dict[int, Node] = field(default_factory=dict)  # by rank
    earlier: dict[int, int] = field(default_factory=dict)  # the nodes where a rank last was
    spare: int = 0  # pods above its minimum, which will want the same domain


@dataclass(slots=True, eq=False)
class PodSetRequest:
    """Pods of one shape. Those that do not exist yet cost nothing until they are placed."""

    sample: Ask
    count: int
    pods: list[Ask] = field(default_factory=list)
    topology: PodSetTopology | None = None
    ranks: Sequence[int] = ()  # under a topology, of the members that do not exist yet

    def members(self, cluster: Cluster) -> list[Ask]:
        sample = self.sample
        assert sample.app is not None
        while len(self.pods) < self.count:
            hold = draft(cluster, sample.app, sample.pod_set, sample.shape, sample.labels)
            hold.priority = sample.priority
            if self.ranks:
                hold.rank = self.ranks[len(self.pods)]
            self.pods.append(hold)
        return self.pods


@dataclass(slots=True, eq=False, kw_only=True)
class Request(Demand):
    owner: Owner
    pod_sets: Sequence[PodSetRequest]
    runtime: float  # The longest that any of the pods may run. Infinite if one declares no limit.
    urgent: bool = False  # it repairs a job that has started, so only nominations bind it
    lost_nodes: bool = False  # under a topology, a member's last node has gone or no longer suits
    assignment: Assignment | None = None  # of a Workload that asks for admission
    refusal: Blocker | None = None  # why those flavors cannot be had at once
    fitted: int = 0  # the most members that any search has placed

    @property
    def mode(self) -> Mode:
        return self.assignment.mode if self.assignment else Mode.FIT

    @property
    def count(self) -> int:
        return sum(each.count for each in self.pod_sets)

    @property
    def has_topology(self) -> bool:
        return any(each.topology for each in self.pod_sets)

    @property
    def is_dynamic(self) -> bool:
        return any(each.sample.shape.rules.is_dynamic for each in self.pod_sets)


def draft(cluster: Cluster, app: Application, pod_set: str, shape: Shape, labels: Labels) -> Ask:
    """A hold: room for a member that has no pod yet. The cluster knows of it once it is placed."""
    serial = next(cluster.serials)
    hold = Ask(f"hold:{app.id}:{pod_set}:{serial}", app, shape, serial, created=app.created)
    hold.hold, hold.pod_set, hold.labels = True, pod_set, labels
    hold.max_runtime = limit_of(app, shape)
    return hold


def request_for(owner: Owner, app: Application, pod_sets: Sequence[PodSetRequest]) -> Request:
    requests: Resource = {}
    for each in pod_sets:
        add(requests, each.sample.shape.requests, each.count)
    asks = [ask for each in pod_sets for ask in each.pods or (each.sample,)]
    pods = [ask for ask in asks if not ask.hold]
    return Request(
        owner=owner,
        app=app,
        pod_sets=pod_sets,
        priority=min((ask.priority for ask in asks), default=0),
        requests=requests,
        quota=app.account.cost((each.sample, each.count) for each in pod_sets),
        since=min((ask.created for ask in pods), default=inf),
        may_preempt=any(ask.may_preempt for ask in pods),
        runtime=max((ask.max_runtime or inf for ask in asks), default=app.max_runtime or inf),
    )


def lone_request(ask: Ask) -> Request:
    assert ask.app is not None
    request = request_for(ask, ask.app, [PodSetRequest(ask, 1, [ask])])
    request.required_node = ask.shape.spec.required_node
    request.may_preempt &= not ask.app.queue.external
    return request
