"""The one record of why something waits. Messages and advice are made from it."""

from collections.abc import Hashable
from enum import IntEnum

from msgspec import Struct


class WaitReason(IntEnum):
    # Numbered as in moorage.v1.WaitReason.
    NO_NODE = 1
    QUOTA = 2
    APPLICATION_LIMIT = 3
    USER_LIMIT = 4
    INACTIVE = 5
    GANG = 6
    UNSUPPORTED = 7
    RESERVED = 8
    BACKOFF = 9
    BLOCKED = 10
    # Apart from a paused queue's work, only a Workload that is not admitted waits for these.
    EXCEEDS_MAX_QUOTA = 101
    NO_MATCHING_FLAVOR = 102
    MISCONFIGURED = 103
    QUEUE_HELD = 104
    PREEMPTION = 105
    PODS_READY = 106
    CHECKS = 120
    # New jobs of either kind of queue.
    BUDGET = 130

    @property
    def for_pods(self) -> "WaitReason":
        """The nearest of the reasons that a pod can have."""
        return _FOR_PODS.get(self, self)


_FOR_PODS = {
    WaitReason.BUDGET: WaitReason.QUOTA,
    WaitReason.EXCEEDS_MAX_QUOTA: WaitReason.QUOTA,
    WaitReason.NO_MATCHING_FLAVOR: WaitReason.UNSUPPORTED,
    WaitReason.MISCONFIGURED: WaitReason.UNSUPPORTED,
    WaitReason.QUEUE_HELD: WaitReason.INACTIVE,
    WaitReason.PREEMPTION: WaitReason.RESERVED,
    WaitReason.PODS_READY: WaitReason.RESERVED,
    WaitReason.CHECKS: WaitReason.GANG,
}


class Blocker(Struct, frozen=True):
    reason: WaitReason
    # What must change before another try is worth while: a queue, a user's tracker, a shape...
    source: Hashable
    queue: str = ""  # the path of the queue whose limit blocks
    resource: str = ""
    requested: float = 0
    used: float = 0
    limit: float = 0
    # Whose limit it is ("user ann"); for a reason with no amounts, the whole sentence.
    detail: str = ""
    # Of a Workload: the amounts that it lacks quota for, by ledger key, in each flavor tried.
    wanted: tuple[tuple[str, float], ...] = ()
    # The quota is there, but a reservation holds it.
    reserved: bool = False
    # The room that it lacks is a domain's.
    topology: bool = False
    # The room that it lacks is on nodes whose maintenance it would run into.
    maintenance: bool = False


BEHIND = Blocker(WaitReason.RESERVED, None, detail="a Workload ahead of it must go first")
CHECKS = Blocker(WaitReason.CHECKS, None, detail="it has quota, and waits for admission checks")
NOT_SHOWN = Blocker(
    WaitReason.GANG,
    None,
    detail="its gang lacks room, and asks for nodes once it fits the quota beside those ahead",
)
BACKOFF = Blocker(WaitReason.BACKOFF, None, detail="its last bind failed, and it backs off")
REPLACING = Blocker(WaitReason.GANG, None, detail="it waits to replace a placeholder")
