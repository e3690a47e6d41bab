"""What the core has yet to be told.

Only names are queued, and an object is read when its turn comes. So a slow core makes updates
merge instead of pile up, and the queues can never be longer than the cluster is large.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_shim.kube.objects import Pod


class QuotaReview(NamedTuple):
    namespace: str


class Changes:
    def __init__(self) -> None:
        self.queue_file = asyncio.Event()
        self.nodes: OrderedDict[str, None] = OrderedDict()
        self.namespaces: OrderedDict[str, None] = OrderedDict()
        #: Ready-made commands, the latest for each object.
        self.commands: OrderedDict[Hashable, pb.Command] = OrderedDict()
        #: By UID. An event in this queue is set once all that came before it has been sent.
        #: A review waits its turn too, so that it counts whole bursts of pods.
        self.pods: OrderedDict[str | asyncio.Event | QuotaReview, None] = OrderedDict()
        #: The last state of the pods in `pods` that have finished or gone.
        self.ended: dict[str, Pod] = {}
        #: Corrections of how applications ended, by their IDs.
        self.outcomes: dict[str, pb.RemoveApplication] = {}
        #: Pods in `pods` whose bind failed, with the seconds until they may be tried again.
        self.unbound: dict[str, float] = {}
        self.waiting = asyncio.Event()

    def node(self, name: str) -> None:
        self.nodes[name] = None
        self.waiting.set()

    def namespace(self, name: str) -> None:
        self.namespaces[name] = None
        self.waiting.set()

    def command(self, key: Hashable, command: pb.Command) -> None:
        self.commands[key] = command
        self.waiting.set()

    def pod(self, uid: str) -> None:
        self.pods[uid] = None
        self.waiting.set()

    def bind_failed(self, uid: str, retry_after: float) -> None:
        self.unbound[uid] = retry_after
        self.pod(uid)

    def quota(self, namespace: str) -> None:
        self.pods[QuotaReview(namespace)] = None
        self.waiting.set()

    async def flush(self) -> None:
        """Wait until everything that is queued now has been sent."""
        self.pods[sent := asyncio.Event()] = None
        self.waiting.set()
        await sent.wait()
