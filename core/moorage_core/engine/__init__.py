"""Commands in, decisions out. The engine does no I/O and is handed the time."""

from moorage_core.engine.engine import INSTANCE_TYPE_LABEL, Engine
from moorage_core.engine.scheduler import Scheduler

__all__ = ["INSTANCE_TYPE_LABEL", "Engine", "Scheduler"]
