"""A node's maintenance windows, which an annotation gives as ISO 8601 intervals."""

from datetime import datetime

from moorage_api.duration import parse_duration
from moorage_api.times import MAX_WINDOWS
from moorage_api.v1.scheduler_pb2 import Window
from moorage_shim.kube.meta import Meta

MAINTENANCE = "moorage.io/maintenance"


def read_moment(text: str) -> float:
    """Raises ValueError. A time with no zone could be meant for any."""
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None or moment.year <= 1970:
        raise ValueError("write a time with its zone, such as 2030-05-04T08:00Z")
    return moment.timestamp()


def read_window(text: str) -> Window:
    """`START/END`, or `START/DURATION`. Raises ValueError."""
    first, slash, second = (part.strip() for part in text.partition("/"))
    if not slash:
        raise ValueError("write START/END or START/DURATION, such as 2030-05-04T08:00Z/4h")
    start = read_moment(first)
    end = read_moment(second) if "-" in second or ":" in second else start + parse_duration(second)
    if end <= start:
        raise ValueError("it must end after it starts")
    return Window(start=start, end=end)


def windows_of(meta: Meta) -> tuple[list[Window], str]:
    """Those that can be read, and what is wrong with the first that cannot."""
    written = meta.annotations.get(MAINTENANCE, "").split(",")
    texts = [text.strip() for text in written if text.strip()]
    windows, faults = [], []
    for text in texts[:MAX_WINDOWS]:
        try:
            windows.append(read_window(text))
        except ValueError as error:
            faults.append(f"{text[:80]!r} in {MAINTENANCE} is ignored: {error}")
    if len(texts) > MAX_WINDOWS:
        faults.append(f"only the first {MAX_WINDOWS} windows of {MAINTENANCE} count")
    return windows, next(iter(faults), "")
