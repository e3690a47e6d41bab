"""What the shim and the Workload controller know of each other."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from moorage_api.v1.workloads_pb2 import WorkloadCommand, WorkloadDecision
from moorage_shim.binder.events import EventRecorder
from moorage_shim.binder.traffic import Traffic
from moorage_shim.devices.api import ClaimTemplate
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.meta import Object
from moorage_shim.kube.objects import Pod
from moorage_shim.owners import Owners


class Membership(NamedTuple):
    """The Workload that a pod belongs to."""

    application: str
    pod_set: str
    rank: int | None = None


class Payer(NamedTuple):
    """Whom the usage of a Workload's pod is recorded for."""

    cluster_queue: str
    user: str
    flavors: Mapping[str, str]
    #: Its `namespace/name`.
    workload: str


@dataclass(frozen=True, slots=True)
class Host:
    """What the shim lends to the controller."""

    client: KubeClient
    events: EventRecorder
    traffic: Traffic
    namespaces: Mapping[str, Object]
    #: By UID. Finished ones are not among them.
    pods: Mapping[str, Pod]
    pods_in: Callable[[str], Iterable[Pod]]
    owners: Owners
    claim_templates: Mapping[str, ClaimTemplate]
    per_term_default: bool
    scheduler_names: frozenset[str]
    #: Whether this shim is in charge of a namespace.
    serves: Callable[[str], bool]
    #: Queues a command. A later one with the same key replaces it until it is sent. Commands
    #: are dropped while no core is connected, since the next snapshot covers them.
    send: Callable[[str, WorkloadCommand], None]
    #: Has `member_of` asked again for the pod of this UID.
    requeue_pod: Callable[[str], None]
    #: Starts a new connection to the core, and so has `snapshot` called again.
    reconnect: Callable[[], None]


class Plugin(Protocol):
    """Every method but the first three must return without waiting."""

    async def run(self) -> None:
        """Watch and write until cancelled. It runs on a standby too, whose writes are refused."""

    async def synced(self) -> None:
        """Return once its lists are complete, or it has waited for them as long as pods should."""

    async def catch_up(self) -> None:
        """Write nothing until the last leader's admissions are seen. It waits as briefly."""

    def snapshot(self) -> Iterable[WorkloadCommand]:
        """The whole state, for a new connection. Decisions of earlier connections are void."""

    def on_decision(self, decision: WorkloadDecision) -> None: ...

    def on_rejection(self, application: str, cause: str) -> bool:
        """The core refused a command about an application. Returns whether it is a Workload."""

    def on_leading(self) -> None:
        """Writes are allowed from now on: look at every object again."""

    def on_namespace(self, name: str) -> None:
        """The namespace was added, relabelled or removed, or a claim template in it."""

    def member_of(self, pod: Pod) -> Membership | None:
        """Raises `HeldError` while that cannot be known."""

    def payer_of(self, pod: Pod) -> Payer | None:
        """The pod may have finished."""

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        """Any pod changed. One that has finished counts as removed."""

    def on_finished(self, pod: Pod) -> bool:
        """Is shown each version of a finished pod. Returns whether to tell it when that goes."""

    def on_finished_gone(self, key: str) -> None:
        """That version of the pod was replaced or deleted."""
