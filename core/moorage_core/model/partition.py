"""A set of nodes with its own queue tree."""

from collections import OrderedDict
from dataclasses import dataclass, field

from moorage_core.model.application import Application
from moorage_core.model.ask import Ask
from moorage_core.model.node import Node
from moorage_core.model.queue import Queue
from moorage_core.model.resource import Resource


@dataclass(slots=True, eq=False, repr=False)
class Partition:
    name: str
    root: Queue
    queues: dict[str, Queue] = field(default_factory=dict)  # by path
    nodes: dict[str, Node] = field(default_factory=dict)  # by UID
    nodes_by_name: dict[str, Node] = field(default_factory=dict)
    capacity: Resource = field(default_factory=dict)
    applications: dict[str, Application] = field(default_factory=dict)
    # The most recent ones, kept for their usage and history.
    finished: OrderedDict[str, Application] = field(default_factory=OrderedDict)
    asks: dict[str, Ask] = field(default_factory=dict)  # by key; holds and foreign pods too
    # Gone from the queue file: it takes no new application.
    draining: bool = False
