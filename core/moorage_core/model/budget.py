"""A budget's periods, which are those of the calendar in UTC, and what a spent one means."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from moorage_core.model.blocker import Blocker

_MONTHS = {"month": 1, "quarter": 3, "year": 12}


class Spent(NamedTuple):
    """A queue's budget, or that of a queue above it, has run out."""

    blocker: Blocker
    idle_room: bool  # its new jobs may still take room that nothing else waits for
    returns: float


def period_at(period: str, time: float) -> tuple[float, float]:
    """The start and the end of the period that the time lies in. A week begins on Monday."""
    day = datetime.fromtimestamp(time // 86_400 * 86_400, UTC)
    if period in _MONTHS:
        first = (day.month - 1) // _MONTHS[period] * _MONTHS[period]
        years, month = divmod(first + _MONTHS[period], 12)
        start = day.replace(month=first + 1, day=1)
        end = start.replace(year=day.year + years, month=month + 1)
    else:
        start = day - timedelta(day.weekday() if period == "week" else 0)
        end = start + timedelta(7 if period == "week" else 1)
    return start.timestamp(), end.timestamp()
