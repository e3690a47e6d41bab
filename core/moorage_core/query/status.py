"""Whether the core's state is the cluster's: who is connected, and what they can see."""

from dataclasses import dataclass

from moorage_api.v1.query_pb2 import PartitionStatus
from moorage_api.v1.scheduler_pb2 import Contact
from moorage_core.engine.scheduler import Scheduler

SILENT_SECONDS = 20.0
MAX_FAULT = 500


@dataclass(slots=True)
class _Client:
    connected: bool = False
    reports: bool = False  # it sends `Contact`, so its silence means something
    heard: float = 0.0
    fault: str = ""
    current_at: float = 0.0


class Contacts:
    """By partition."""

    def __init__(self) -> None:
        self._clients: dict[str, _Client] = {}

    def opened(self, partition: str) -> None:
        self._clients[partition] = _Client(connected=True)

    def closed(self, partition: str, now: float) -> None:
        client = self._clients[partition]
        client.connected = False
        if not client.reports:
            client.current_at = now

    def heard(self, partition: str, now: float, contact: Contact | None) -> None:
        """A batch has been applied, with or without a `Contact`."""
        client = self._clients[partition]
        client.heard = now
        if contact is not None:
            client.reports, client.fault = True, contact.fault[:MAX_FAULT]
            client.current_at = now - contact.seconds

    def status(self, s: Scheduler, now: float) -> PartitionStatus:
        client = self._clients.get(s.name, _Client())
        if not client.connected:
            state, message = "No shim", "no shim is connected to this core"
        elif client.reports and now - client.heard > SILENT_SECONDS:
            state, message = "Shim silent", "the shim is connected, but has stopped reporting"
        elif client.fault:
            state, message = "No API server", f"the shim cannot see the cluster: {client.fault}"
        elif not s.has_snapshot:
            state, message = "Loading", "the shim is still sending the cluster's state"
        elif s.scheduling:
            return PartitionStatus(partition=s.name, state="Live", current=True)
        else:
            message = "this core does not schedule, so it knows no reasons or reservations"
            return PartitionStatus(partition=s.name, state="Standby", message=message, current=True)
        since = client.current_at
        return PartitionStatus(partition=s.name, state=state, message=message, since=since)
