"""An engine with a clock, driven as a client would drive it. Invariants are checked throughout."""

import json

from moorage_core.config import parse_config
from moorage_core.engine import INSTANCE_TYPE_LABEL, Engine
from moorage_core.engine import commands as cmd
from moorage_core.model import AskState, ShapeSpec, amounts_of
from moorage_core.model.decisions import Bound, Evict, Rejected, Waiting
from tests.core.filters.indexes import check

START = 1_000_000.0


def queue_file(queues=({"name": "q"},), root=None, **partition):
    top = {"name": "root", "submitacl": "*", "queues": list(queues), **(root or {})}
    return parse_config(
        json.dumps({"partitions": [{"name": "default", "queues": [top], **partition}]})
    )


def shape(size, constraints=b"", required_node=""):
    """A size is a number of cores, or a mapping of amounts."""
    return ShapeSpec(amounts_of(resource(size)), constraints, required_node)


def resource(size):
    return size if isinstance(size, dict) else {"cpu": round(size * 1000)}


class Rig:
    def __init__(self, queues=({"name": "q"},), root=None, **partition):
        self.engine = Engine(queue_file(queues, root, **partition))
        self.now = START
        self.decisions = []

    @property
    def s(self):
        return self.engine.partitions["default"]

    def send(self, command):
        self.engine.apply(command, self.now)
        self._checked()

    def step(self):
        busy = self.engine.run(self.now, 1)
        self._checked()
        return busy

    def settle(self):
        for _ in range(20_000):
            if not self.step():
                return
        raise AssertionError("the engine does not come to rest")

    def wait(self, seconds):
        """Let time pass, firing each timer at its own moment."""
        end = self.now + seconds
        self.settle()
        while (deadline := self.engine.next_deadline()) is not None and deadline <= end:
            self.now = max(self.now, deadline)
            self.settle()
        self.now = end

    def node(self, name, size, kind="", labels=None, **fields):
        labels = {**({INSTANCE_TYPE_LABEL: kind} if kind else {}), **(labels or {})}
        self.send(cmd.AddNode(name, resource(size), labels=labels, **fields))

    def nodes(self, **sizes):
        for name, size in sizes.items():
            self.node(name, size)

    def app(self, name, queue="root.q", user="ann", **fields):
        self.send(cmd.AddApplication(name, queue, user, **fields))

    def ask(self, key, app, size=1, constraints=b"", required_node="", **fields):
        self.send(cmd.PutAsk(key, app, shape(size, constraints, required_node), **fields))

    def asks(self, app, count, size=1, name=None, **fields):
        keys = [f"{name or app}-{n}" for n in range(count)]
        for key in keys:
            self.ask(key, app, size, **fields)
        return keys

    def release(self, *keys, **fields):
        for key in keys:
            self.send(cmd.ReleaseAsk(key, **fields))

    def where(self, key):
        """The node of a published ask, or None."""
        ask = self.s.partition.asks.get(key)
        return ask.binding.node.name if ask and ask.state is AskState.BOUND else None

    def running(self, app):
        asks = self.s.partition.applications[app].asks.values()
        return sum(ask.state is AskState.BOUND and not ask.hold for ask in asks)

    def used(self, path="root"):
        return self.s.partition.queues[path].ledger.used

    def of(self, kind):
        return [each for each in self.decisions if isinstance(each, kind)]

    def bindings(self):
        return [(each.key, each.binding.node.name) for each in self.of(Bound)]

    def evicted(self):
        return [each.key for each in self.of(Evict)]

    def rejections(self):
        return {each.id: each.cause for each in self.of(Rejected)}

    def told(self, key):
        """The last thing that the client heard about why the ask waits."""
        return next((each for each in reversed(self.of(Waiting)) if key in each.keys), None)

    def _checked(self):
        self.engine.check_invariants()
        asks = self.s.partition.asks.values()
        check(self.s.cluster.filters, ((ask, ask.binding.node) for ask in asks if ask.binding))
        self.decisions += self.engine.drain()
