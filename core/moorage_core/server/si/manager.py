"""One registered resource manager: its partitions, and the answers that it is owed."""

from collections.abc import Iterable

import structlog
from msgspec.structs import replace

from moorage_core.config import Config
from moorage_core.engine.commands import DEFAULT_PARTITION, BeginSnapshot, EndSnapshot
from moorage_core.model import Partition
from moorage_core.model.decisions import Decision, Rejected
from moorage_core.server.duplex import BadItem, Hangup
from moorage_core.server.loop import EngineLoop
from moorage_core.server.si.answers import Answers
from moorage_core.server.tenancy import Tenancy

log = structlog.get_logger(__name__)


class Manager:
    """It outlives its streams, and also a new registration, which open streams carry on under."""

    def __init__(self, id: str, loop: EngineLoop, tenancy: Tenancy) -> None:
        self.id = id
        self.engine = loop.engine
        self.loop = loop
        self.answers = Answers()
        self.registration: object | None = None
        """Stands for the registration in force, if there is one."""
        self._tenancy = tenancy
        self._partitions: set[str] = set()
        self._has_config = False

    def register(self, config: Config | None) -> None:
        """Forgets all that it reported before. With no config, the core's own applies."""
        names = [partition.name for partition in config.partitions] if config else []
        for name in names:
            self._tenancy.check_owner(name, self.id)
        self._forget()
        self._has_config = config is not None
        self._tenancy.set_cluster_config(self.id, config)
        for name in names:
            self._open(name)
        self.registration = object()

    def partition(self, name: str) -> Partition:
        """The partition that an item names, if it is this manager's. Raises BadItem."""
        if name not in self._partitions:
            name = self._plain(name)
            if name not in self._partitions:
                self._open_on_first_use(name)
        if (scheduler := self.engine.partitions.get(name)) is None:
            raise BadItem(f"unknown partition {name!r}")
        return scheduler.partition

    def refuse(self, refusal: Rejected) -> None:
        """Answers in turn with the engine's own decisions, and lets the observers hear of it."""
        partition = self._plain(refusal.partition)
        if partition in self._partitions and partition in self.engine.partitions:
            self.loop.announce(replace(refusal, partition=partition))
        else:
            self.loop.announce(replace(refusal, partition=""))  # It must not reach the owner.
            self.answers.rejected(refusal)

    def deliver(self, partition: str, decisions: Iterable[Decision]) -> None:
        if scheduler := self.engine.partitions.get(partition):
            self.answers.add(scheduler.partition, decisions)
        if self.answers.overflowed:
            log.error("too many answers left unread; the manager must register again", rm=self.id)
            self.fence()

    def fence(self) -> None:
        self.registration = None
        for name in self._partitions:
            self._tenancy.close(name, self)
        self._partitions.clear()
        self.answers.clear()

    def _plain(self, partition: str) -> str:
        """YuniKorn's own answers spell it "[manager]name", and clients send that back."""
        return partition.removeprefix(f"[{self.id}]").lower() or DEFAULT_PARTITION

    def _forget(self) -> None:
        for name in self._partitions:
            if self._tenancy.close(name, self) and name in self.engine.partitions:
                self.loop.apply(BeginSnapshot(True, partition=name))
        self._partitions.clear()
        self.answers.clear()

    def _open_on_first_use(self, name: str) -> None:
        if self._has_config:
            raise BadItem(f"unknown partition {name!r}")
        try:
            self._open(name)
        except Hangup as refusal:
            raise BadItem(str(refusal)) from None

    def _open(self, name: str) -> None:
        self._tenancy.open(name, self.id, self, yunikorn=True)
        self._partitions.add(name)
        self.loop.apply(EndSnapshot(partition=name))  # The interface has no snapshot to wait for.
