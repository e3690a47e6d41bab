"""A queue's properties: how they pass down the tree, and what they mean.

As in YuniKorn, a value that makes no sense leaves the default in force. `problem_with` says why,
so that the parser can warn of it.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from moorage_api.duration import duration_or_seconds, parse_go_duration

PERIODS = ("day", "week", "month", "quarter", "year")
BUDGET, HALF_LIFE = "moorage.io/budget-gpu-hours", "moorage.io/usage-half-life"
BUDGET_OPTIONS = ("moorage.io/budget-period", "moorage.io/budget-spent")


@dataclass(frozen=True, slots=True)
class QueueSettings:
    """The typed form of a queue's properties. Times are in seconds."""

    sort_policy: Literal["fifo", "fair"] = "fifo"
    """The order of a leaf's applications. The children of a parent are always in fair order."""
    sort_by_priority: bool = True
    priority_offset: int = 0
    priority_fence: bool = False
    preemption_policy: Literal["default", "fence", "disabled"] = "default"
    preemption_delay: float = 30.0
    quota_preemption_delay: float = 0.0
    """How long a queue may stay over a lowered max. Zero means for as long as its pods run."""
    preempt_lower_priority: bool = False
    min_runtime: float = 0.0
    wait_policy: Literal["backfill", "balanced", "strict", "best-effort"] = "backfill"
    default_max_runtime: float = 0.0
    """Zero means that there is no default."""
    evict_backfilled: bool = False
    movable: bool = False
    runtime_cap: float = 0.0
    """The longest that a job may run. Zero means that there is no cap."""
    paused: bool = False
    budget: float | None = None
    """GPU-hours in each period, for the queue and those below it together."""
    budget_period: str = "month"
    budget_spent: str = "wait"
    half_life: float = 0.0
    """Above zero: its child queues, or a leaf's users, go by past usage."""

    @property
    def is_balanced(self) -> bool:
        return self.wait_policy == "balanced"

    @property
    def limits(self) -> tuple[float, float, bool]:
        """All that a job's run-time limit, and whether it is enforced, depends on."""
        return self.default_max_runtime, self.runtime_cap, self.is_balanced

    def limit(self, declared: float) -> float:
        """Of a job that has declared this. Zero means none."""
        limit, cap = declared or self.default_max_runtime, self.runtime_cap
        return cap if cap and not 0 < limit < cap else limit


def _delay(text: str) -> float:
    seconds = parse_go_duration(text)
    if seconds <= 0:
        raise ValueError("it must be longer than zero")
    return seconds


def _offset(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", text) or not -(2**31) <= int(text) < 2**31:
        raise ValueError("write a whole number that fits in 32 bits")
    return int(text)


def _hours(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,12})?", text):
        raise ValueError("write a number of GPU-hours, such as 500 or 0.5")
    return float(text)


def _choice(meanings: Mapping[str, object]) -> Callable[[str], object]:
    def read(text: str) -> object:
        if text.lower() not in meanings:
            raise ValueError(f"the choices are {', '.join(meanings)}")
        return meanings[text.lower()]

    return read


def _word(*words: str) -> Callable[[str], object]:
    return _choice({word: word for word in words})


_switch = _choice({"true": True, "false": False, "enabled": True, "disabled": False})

PROPERTIES: dict[str, tuple[str, Callable[[str], object]]] = {
    "application.sort.policy": ("sort_policy", _word("fifo", "fair")),
    "application.sort.priority": (
        "sort_by_priority",
        _choice({"enabled": True, "disabled": False}),
    ),
    "priority.offset": ("priority_offset", _offset),
    "priority.policy": ("priority_fence", _choice({"default": False, "fence": True})),
    "preemption.policy": ("preemption_policy", _word("default", "fence", "disabled")),
    "preemption.delay": ("preemption_delay", _delay),
    "quota.preemption.delay": ("quota_preemption_delay", _delay),
    "moorage.io/preempt-lower-priority": ("preempt_lower_priority", _switch),
    "moorage.io/min-runtime": ("min_runtime", duration_or_seconds),
    "moorage.io/policy": ("wait_policy", _word("backfill", "balanced", "strict", "best-effort")),
    "moorage.io/max-runtime": ("default_max_runtime", duration_or_seconds),
    "moorage.io/evict-backfilled": ("evict_backfilled", _switch),
    "moorage.io/movable": ("movable", _switch),
    "moorage.io/runtime-cap": ("runtime_cap", duration_or_seconds),
    "moorage.io/paused": ("paused", _switch),
    BUDGET: ("budget", _hours),
    "moorage.io/budget-period": ("budget_period", _word(*PERIODS)),
    "moorage.io/budget-spent": ("budget_spent", _word("wait", "idle")),
    HALF_LIFE: ("half_life", duration_or_seconds),
}
NO_DEFAULT = {"moorage.io/runtime-cap", "moorage.io/paused", BUDGET, "moorage.io/budget-period"}
"""A slip in these would lift a limit, so it is an error."""


def inherit(parent_properties: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """A queue's properties in force. Fences stay where they are set, and offsets add up."""
    merged = dict(parent_properties)
    merged.pop(BUDGET, None)  # it covers those below together
    if "priority.policy" in merged:
        merged["priority.policy"] = "default"
    if "priority.offset" in merged:
        merged["priority.offset"] = "0"
    if merged.get("preemption.policy", "disabled").lower() != "disabled":
        merged["preemption.policy"] = "default"
    return merged | dict(own)


def inherit_dynamic(
    parent_properties: Mapping[str, str], template: Mapping[str, str]
) -> dict[str, str]:
    """The same for a queue that a rule creates. YuniKorn gives it only the template's."""
    ours = {key: text for key, text in parent_properties.items() if key.startswith("moorage.io/")}
    ours.pop(BUDGET, None)
    return ours | dict(template)


def problem_with(key: str, value: str) -> str | None:
    """Why a known property's value cannot be used, if it cannot."""
    if key in PROPERTIES:
        try:
            PROPERTIES[key][1](value)
        except ValueError as error:
            return str(error)
    return None


def settings_of(properties: Mapping[str, str]) -> QueueSettings:
    fields: dict[str, Any] = {
        name: read(properties[key])
        for key, (name, read) in PROPERTIES.items()
        if key in properties and problem_with(key, properties[key]) is None
    }
    return QueueSettings(**fields)
