"""What every placement rule has in common. Sets of nodes are bitsets over `Node.index`."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from moorage_api.v1.constraints_pb2 import ClusterObject
from moorage_core.filters.bits import Refusal
from moorage_core.model import Ask, Assigned, Labels
from moorage_core.model.constraints import Rules


class Reason(NamedTuple):
    """Why some nodes refuse a pod, in kube-scheduler's words, and what would change that."""

    text: str
    remedy: str = ""


class Filter:
    """A rule about where a pod may go. Only `applies` and `refusals` must be written.

    The other methods are called only for pods that it applies to, so it costs the rest nothing.
    """

    static = False
    """Its answer depends on the nodes alone, so it is kept until one of them changes."""
    remedy = ""

    def applies(self, rules: Rules) -> bool:
        """Asked once for each distinct set of constraints."""
        raise NotImplementedError

    def refusals(self, rules: Rules, pod: Labels) -> Iterable[Refusal]:
        """Each reason, with the nodes that it rules out."""
        raise NotImplementedError

    def obstacle(self, rules: Rules) -> str:
        """A cause that is the pod's own and no node's, such as a missing claim."""
        return ""

    def topics(self, rules: Rules, pod: Labels) -> Iterable[Hashable]:
        """What it will pass to `Waiters.requeue` after a change that could let the pod in."""
        return ()

    def conflicts(self, pod: Ask, reserved: Ask, nodes: int) -> int:
        """Where `pod` could cost pods like `reserved` their places on `nodes`.

        It is asked if it applies to either. Too many nodes are safe, and too few break a
        reservation.
        """
        return 0

    def add_pod(self, ask: Ask, index: int) -> Iterable[Assigned]:
        """Returns what it has assigned to the pod, such as volumes."""
        return ()

    def remove_pod(self, ask: Ask, index: int) -> None:
        """The exact inverse of `add_pod`."""

    def commit(self, ask: Ask) -> None:
        """The pod was added in a transaction, where nobody is requeued, and it stays."""

    def end_transaction(self) -> None:
        """Each pod that was removed in it has been added again."""

    def node_changed(self, name: str) -> None:
        """The node came, changed or went."""

    def put_object(self, change: ClusterObject) -> bool:
        """Whether it knows this kind of object. Raises ValueError for a malformed one."""
        return False
