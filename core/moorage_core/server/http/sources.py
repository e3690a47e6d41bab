"""All that the HTTP handlers read."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from aiohttp import web

from moorage_core.engine import Engine
from moorage_core.query.history import History
from moorage_core.query.status import Contacts
from moorage_core.server.health import Health
from moorage_core.server.http.forecasts import Forecasts
from moorage_core.server.http.validation import Validator
from moorage_core.server.metrics.gauges import Gauges
from moorage_core.server.metrics.recorded import Recorded
from moorage_core.server.trend import Trend


@dataclass(frozen=True)
class Sources:
    engine: Engine
    history: History
    contacts: Contacts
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
    forecasts: Forecasts = field(default_factory=Forecasts)
    validator: Validator = field(default_factory=Validator)


SOURCES = web.AppKey("sources", Sources)
