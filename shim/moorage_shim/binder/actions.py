"""What the shim can do about a decision."""

from typing import Protocol

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_api.v1.workloads_pb2 import WorkloadDecision
from moorage_shim.binder.group_checks import Assumption
from moorage_shim.kube.objects import Pod
from moorage_shim.translate.submission import Submission


class Actions(Protocol):
    """`Writer` does these things, and `Shadow` reports them. None of them waits."""

    def assumed_node(self, uid: str) -> str:
        """Where the pod is being bound, until the watch shows it bound or the bind has failed."""

    def bind_waits_for(self, uid: str) -> str:
        """What must happen before the pod can be bound to that node; empty if nothing."""

    def bind(self, pod: Pod, binding: pb.Binding, assumed: Assumption | None = None) -> None:
        """The bind is given back unless what is `assumed` of the pod's group is still so."""

    def remember(self, pod: Pod, submitted: Submission) -> None:
        """A running pod's labels or limit have changed, and a restart must not make that count."""

    def wait(self, pod: Pod, reason: str, message: str) -> None: ...

    def deallocate(self, pod: Pod, lacks_node: bool) -> None:
        """The pod waits, so it gives up the devices that were allocated for it alone."""

    def nominate(self, pod: Pod, node: str) -> None: ...

    def evict(self, pod: Pod, application: str, message: str, capped: bool) -> None:
        """`capped`: it has passed a run-time limit, and is no victim of another job."""

    def warn(self, pod: Pod, reason: str, message: str) -> None: ...

    def is_evicting(self, uid: str) -> bool:
        """Whether the pod is as good as deleted. No gang may count on it."""

    def fail(self, pod: Pod, reason: str, message: str) -> None: ...

    def workload(self, decision: WorkloadDecision) -> None: ...

    def scheduling_started(self) -> None: ...
