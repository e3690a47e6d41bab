"""All that the HTTP handlers read."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

import anyio
from aiohttp import web

from moorage_core.engine import Engine
from moorage_core.engine.views.history import History
from moorage_core.server.health import Health
from moorage_core.server.metrics.gauges import Gauges
from moorage_core.server.metrics.recorded import Recorded
from moorage_core.server.trend import Trend


@dataclass(frozen=True)
class Sources:
    engine: Engine
    history: History
    recorded: Recorded
    ready: Callable[[], bool]
    gauges: Gauges
    health: Health
    trend: Trend
    started: float = field(default_factory=time.time)
    instance: str = field(default_factory=lambda: str(uuid.uuid4()))
    """Tells a reader of events that the numbers have started again."""
    streams: set[int] = field(default_factory=set)
    """The event streams that are open."""
    parsing: anyio.Lock = field(default_factory=anyio.Lock)
    """Queue files are checked one at a time: each check competes with the engine for the GIL."""


SOURCES = web.AppKey("sources", Sources)
