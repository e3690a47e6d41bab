"""What one connection has told the core, and the next batch that it should hear."""

import asyncio

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_shim.stream.asks import Asks
from moorage_shim.stream.context import Context
from moorage_shim.stream.nodes import Nodes

# Small enough that the core starts on a burst while the rest is still being translated.
BATCH_ITEMS = 256


class Mirror:
    """Starts out with the whole cluster to send, which is the connection's snapshot."""

    def __init__(self, context: Context) -> None:
        cluster, plugin = context.cluster, context.plugin
        self.changes = cluster.start_snapshot()
        for index, command in enumerate(plugin.snapshot()):
            self.changes.command(index, pb.Command(workload=command))
        #: Commands that go out before any further change is looked at.
        self.out: list[pb.Command] = []
        self.nodes = Nodes(cluster, context.events, self.out)
        self.asks = Asks(context, self.changes, self.out)

    def take(self) -> tuple[list[pb.Command], list[asyncio.Event]]:
        """The next commands, and the flushes that they complete.

        Pods come last, so that the core knows whatever a pod may depend on.
        """
        changes, flushed = self.changes, []
        for _ in range(BATCH_ITEMS):
            if changes.nodes:
                self.nodes.sync(changes.nodes.popitem(last=False)[0])
            elif changes.commands:
                self.out.append(changes.commands.popitem(last=False)[1])
            elif changes.namespaces:
                self.asks.applications.namespace_changed(changes.namespaces.popitem(last=False)[0])
            elif changes.outcomes:
                self.asks.applications.correct(changes.outcomes.popitem()[1])
            elif not changes.pods:
                changes.waiting.clear()
                break
            elif isinstance(item := changes.pods.popitem(last=False)[0], str):
                self.asks.sync(item)
            elif isinstance(item, asyncio.Event):
                flushed.append(item)
            else:
                self.asks.quota.review(item.namespace)
        commands = self.out.copy()
        self.out.clear()
        return commands, flushed

    def send(self, command: pb.Command) -> None:
        self.out.append(command)
        self.changes.waiting.set()
