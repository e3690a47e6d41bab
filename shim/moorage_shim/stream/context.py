"""The parts of the shim that outlive a connection to the core."""

from dataclasses import dataclass

from moorage_shim.binder.actions import Actions
from moorage_shim.binder.events import EventRecorder
from moorage_shim.binder.traffic import Traffic
from moorage_shim.cluster import Cluster
from moorage_shim.plugin import Plugin
from moorage_shim.record.keeper import Keeper
from moorage_shim.settings import Settings
from moorage_shim.stand_ins.writer import StandIns
from moorage_shim.stream.queue_file import QueueFile


@dataclass(frozen=True, slots=True)
class Context:
    settings: Settings
    cluster: Cluster
    plugin: Plugin
    actions: Actions
    events: EventRecorder
    traffic: Traffic
    queue_file: QueueFile
    stand_ins: StandIns
    keeper: Keeper | None = None
