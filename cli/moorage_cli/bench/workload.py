"""What a scenario is made of, in terms that every target can translate."""

from __future__ import annotations

import json
import random
from dataclasses import dataclass
from typing import NamedTuple

HOST_LABEL = "kubernetes.io/hostname"
ZONE_LABEL = "topology.kubernetes.io/zone"
APP_LABEL = "applicationId"
ZONES = 10
CORE = 1000
GIB = 1 << 30
URGENT = 1000


class Node(NamedTuple):
    name: str
    cpu: int
    memory: int
    zone: str

    @property
    def labels(self) -> dict[str, str]:
        return {HOST_LABEL: self.name, ZONE_LABEL: self.zone}


class App(NamedTuple):
    name: str
    queue: str
    gang: int = 0  # how many pods must start together


class Pod(NamedTuple):
    name: str
    app: App
    cpu: int = CORE
    memory: int = GIB
    apart: bool = False  # at most one of its application on a node, and spread evenly over zones
    priority: int = 0


@dataclass(frozen=True)
class Options:
    """The sizes of one run. Each scenario has defaults of its own for some of them."""

    nodes: int = 5000
    pods: int = 10_000
    apps: int = 2
    queues: int = 2
    shapes: int = 1
    gang_size: int = 100
    backlog: int = 2000
    events: int = 40
    fair_sharing: bool = False
    topology: bool = False
    run_limits: bool = False
    devices: bool = False
    rate: float = 100
    lifetime: float = 5
    seconds: float = 10
    seed: int = 1
    patience: float = 120
    lift_eviction_cap: bool = False  # Moorage's own setting, which YuniKorn would refuse

    @property
    def slots(self) -> int:
        """Pods of one core that a node takes: 16, or more where the pods need it."""
        return max(16, self.pods // self.nodes + 1)


def make_nodes(options: Options) -> list[Node]:
    """Processors run out first: there is memory for pods of any shape."""
    cpu, memory = options.slots * CORE, options.slots * 4 * GIB
    return [Node(f"node-{n}", cpu, memory, f"zone-{n % ZONES}") for n in range(options.nodes)]


def make_apps(count: int, options: Options, gang: int = 0) -> list[App]:
    return [App(f"app-{n}", f"root.q{n % options.queues}", gang) for n in range(count)]


def make_pods(options: Options, apart: bool = False) -> list[Pod]:
    """Pods split evenly over the applications, each of which mixes the shapes."""
    apps = make_apps(options.apps, options)
    sizes = [GIB + (shape << 10) for shape in range(options.shapes)]
    memory = [sizes[n % options.shapes] for n in range(options.pods)]
    random.Random(options.seed).shuffle(memory)
    return [
        Pod(f"pod-{n}", apps[n * options.apps // options.pods], CORE, memory[n], apart)
        for n in range(options.pods)
    ]


def queue_file(options: Options) -> str:
    """Queues with equal guarantees, which may borrow, and take back at once what they lent."""
    share = options.nodes * options.slots // options.queues
    queues = [
        {"name": f"q{n}", "resources": {"guaranteed": {"vcore": str(share)}}}
        for n in range(options.queues)
    ]
    root = {
        "name": "root",
        "submitacl": "*",
        "properties": {"preemption.delay": "1ms"},
        "queues": queues,
    }
    partition: dict[str, object] = {"name": "default", "queues": [root]}
    if options.lift_eviction_cap:
        partition["preemption"] = {"maxevictionsperminute": 1_000_000_000}
    return json.dumps({"partitions": [partition]}, indent=1)
