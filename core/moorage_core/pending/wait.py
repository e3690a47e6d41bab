"""What a turn comes to if it starts nothing."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from moorage_core.model import Blocker
from moorage_core.pending.waitlist import Need
from moorage_core.placement.request import Request

Hope = tuple[Sequence[Need] | None, list[Hashable]]
"""Needs of which one must be met. If that is not what stops the work, these sources requeue it."""


@dataclass(slots=True)
class Wait:
    """The outcome of a turn that starts nothing. Each action adds what it has found."""

    blocker: Blocker
    requests: list[Request] = field(default_factory=list)  # every way of starting that was tried
    cramped: list[Request] = field(default_factory=list)  # those that more room could help
    sources: list[Hashable] = field(default_factory=list)
    hopes: list[Hope] = field(default_factory=list)
    short_of_quota: list[Blocker] = field(default_factory=list)  # of each way that lacks it
    may_plan: bool = False  # it could reserve if only it had a date, which any release may bring
    apart: list[Hashable] = field(default_factory=list)
    """What else the outcome depends on, beyond what the lanes of a bucket have in common."""
    by_runtime: bool = False  # its run time is among those
    preemption: str = ""  # what preemption does for it, or why it does nothing
    nominated: bool = False  # its victims are leaving
    preempts_later: bool = False  # a delay or the rate limit is all that stops it
