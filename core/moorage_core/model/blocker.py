"""The engine's record of why something waits."""

from collections.abc import Hashable
from enum import IntEnum

from msgspec import Struct


class WaitReason(IntEnum):
    """Numbered as on the wire."""

    NO_NODE = 1
    QUOTA = 2
    APPLICATION_LIMIT = 3
    USER_LIMIT = 4
    INACTIVE = 5
    GANG = 6
    UNSUPPORTED = 7
    RESERVED = 8
    BACKOFF = 9


class Blocker(Struct, frozen=True):
    reason: WaitReason
    # What must change before another try is worth while: a queue, a user's tracker, a shape...
    source: Hashable
    queue: str = ""  # the path of the queue whose limit blocks
    resource: str = ""
    requested: int = 0
    used: int = 0
    limit: int = 0
    # Whose limit it is ("user ann"); for a reason with no amounts, the whole sentence.
    detail: str = ""
