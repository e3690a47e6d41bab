"""Large gangs on blocks, racks and hosts: placed, refused, and preempting for a block.

They run in this process, on the engine alone. Each pod takes a whole node.
"""

from __future__ import annotations

import os
import random
import time
from collections.abc import Callable, Iterable

from moorage_api.v1 import workloads_pb2 as pb
from moorage_api.v1.topology_pb2 import (
    Topology,
    TopologyAssignment,
    TopologyDomain,
    TopologyRequest,
)
from moorage_cli.bench.engine_driver import without_collections
from moorage_cli.bench.ledger import BenchError
from moorage_cli.bench.results import Result, summarise
from moorage_cli.bench.scenarios import Outcome
from moorage_cli.bench.usage import memory_mib
from moorage_cli.bench.workload import HOST_LABEL, URGENT, Options, queue_file
from moorage_core.config import parse_config
from moorage_core.engine import Engine, commands
from moorage_core.model import ShapeSpec, amounts_of
from moorage_core.model.decisions import Rejected, WorkloadDecision

BLOCKS = 4
RACK_NODES = 25
GANGS = 5
EPOCH = 1_700_000_000.0
_GPU = "nvidia.com/gpu"
_NODE = {_GPU: 8, "pods": 110}
_POD = {_GPU: 8}
_SHAPE = ShapeSpec(amounts_of(_POD | {"pods": 1}))
_NAME = "bench"


class _Cluster:
    def __init__(self, options: Options) -> None:
        self.size, per_block = options.gang_size, options.nodes // BLOCKS
        if self.size > per_block:
            raise BenchError(f"a gang must fit in one of {BLOCKS} blocks: lower --gang-size")
        self.engine = Engine(parse_config(queue_file(options)))
        self.longest_step = 0.0
        self.chance = random.Random(options.seed)
        self.blocks = [[f"node-{b}-{n}" for n in range(per_block)] for b in range(BLOCKS)]
        self.taken: dict[str, str] = {}  # by node, what runs there
        for block, nodes in enumerate(self.blocks):
            for index, name in enumerate(nodes):
                labels = {"block": str(block), "rack": str(index // RACK_NODES), HOST_LABEL: name}
                self._apply(commands.AddNode(name, dict(_NODE), labels=labels))
        quota = pb.ResourceQuota(resource=_GPU, nominal=2 * options.nodes * _NODE[_GPU])
        flavors = [pb.FlavorQuota(flavor=_NAME, resources=[quota])]
        queue = pb.ClusterQueue(
            name=_NAME,
            resource_groups=[pb.ResourceGroup(covered_resources=[_GPU], flavors=flavors)],
            within_cluster_queue=pb.VICTIM_POLICY_LOWER_PRIORITY,
        )
        levels = Topology(name=_NAME, levels=["block", "rack", HOST_LABEL])
        self._send(pb.WorkloadCommand(put_topology=levels))
        self._send(pb.WorkloadCommand(put_flavor=pb.Flavor(name=_NAME, topology=_NAME)))
        self._send(pb.WorkloadCommand(put_cluster_queue=queue))

    def fill(self, free: int) -> None:
        """Workloads of one pod run on all but `free` nodes of each block."""
        for nodes in self.blocks:
            for node in self.chance.sample(nodes, len(nodes) - free):
                name = self.taken[node] = f"on-{node}"
                domain = TopologyDomain(values=[node], count=1)
                workload = _workload(name, 1, 0)
                workload.admission.cluster_queue, workload.admission.time = _NAME, EPOCH
                workload.admission.pod_sets.add(
                    name="main",
                    count=1,
                    flavors={_GPU: _NAME},
                    usage=_POD,
                    topology=TopologyAssignment(levels=[HOST_LABEL], domains=[domain]),
                )
                self._send(pb.WorkloadCommand(application=name, put_workload=workload))
                self._apply(commands.PutAsk(name, name, _SHAPE, node=node, pod_set="main"))
        self._settle()
        self.longest_step = 0.0

    def submit(self, name: str, priority: int) -> tuple[tuple[float, float], _Heard]:
        """Timed from its arrival until the engine has nothing left to do."""
        workload = _workload(name, self.size, priority)
        workload.pod_sets[0].topology.CopyFrom(TopologyRequest(required="block", preferred="rack"))
        start = time.perf_counter()
        self._send(pb.WorkloadCommand(application=name, put_workload=workload))
        heard = self._settle()
        return (start, time.perf_counter()), heard

    def withdraw(self, name: str) -> None:
        self._send(pb.WorkloadCommand(application=name, remove_workload=name))
        self._settle()

    def check_one_block(self, nodes: Iterable[str], what: str) -> None:
        chosen = set(nodes)
        if len(chosen) != self.size or not any(map(chosen.issubset, self.blocks)):
            raise BenchError(f"the gang's {what} are not on {self.size} nodes of one block")

    def _settle(self) -> _Heard:
        busy = True
        while busy:
            start = time.process_time()
            busy = self.engine.run(EPOCH, 1)
            self.longest_step = max(self.longest_step, time.process_time() - start)
        heard: _Heard = {}
        for decision in self.engine.drain():
            if isinstance(decision, Rejected):
                raise BenchError(f"the engine refused {decision.id}: {decision.cause}")
            if isinstance(decision, WorkloadDecision):
                message = decision.message
                heard.setdefault(message.WhichOneof("decision") or "", []).append(message)
        return heard

    def _send(self, message: pb.WorkloadCommand) -> None:
        self._apply(commands.WorkloadCommand(message))

    def _apply(self, command: commands.Command) -> None:
        self.engine.apply(command, EPOCH)


_Heard = dict[str, list[pb.WorkloadDecision]]


def _workload(name: str, pods: int, priority: int) -> pb.Workload:
    return pb.Workload(
        namespace="default",
        name=name,
        cluster_queue=_NAME,
        pod_sets=[pb.WorkloadPodSet(name="main", count=pods, requests=_POD)],
        priority=priority,
        queue_time=EPOCH,
        active=True,
        revision=1,
    )


def _placed(cluster: _Cluster) -> Outcome:
    cluster.fill(free=(len(cluster.blocks[0]) + cluster.size) // 2)
    spans = []
    for number in range(GANGS):
        span, heard = cluster.submit(f"gang-{number}", 0)
        nodes = [
            domain.values[0]
            for each in heard.get("admitted", ())
            for domain in each.admitted.admission.pod_sets[0].topology.domains
        ]
        cluster.check_one_block((node for node in nodes if node not in cluster.taken), "pods")
        cluster.withdraw(f"gang-{number}")
        spans.append(span)
    return Outcome(spans, GANGS * cluster.size)


def _refused(cluster: _Cluster) -> Outcome:
    """Every block is one node short."""
    cluster.fill(free=cluster.size - 1)
    spans = []
    for number in range(GANGS):
        span, heard = cluster.submit(f"gang-{number}", 0)
        if heard.keys() != {"waiting"}:
            raise BenchError(f"a gang that fits in no block was not refused: {sorted(heard)}")
        cluster.withdraw(f"gang-{number}")
        spans.append(span)
    return Outcome(spans, 0)


def _preempting(cluster: _Cluster) -> Outcome:
    cluster.fill(free=0)
    span, heard = cluster.submit("gang", URGENT)
    victims = {each.application for each in heard.get("preempted", ())}
    nodes = (node for node, name in cluster.taken.items() if name in victims)
    cluster.check_one_block(nodes, "victims")
    return Outcome([span], 0, {"evictions": len(victims)})


_PLAYS: dict[str, Callable[[_Cluster], Outcome]] = {
    "topology": _placed,
    "topology-refusal": _refused,
    "topology-preemption": _preempting,
}


@without_collections()
def run_topology(scenario: str, options: Options) -> Result:
    cluster, cpu = _Cluster(options), time.process_time()
    figures, curves = summarise(_PLAYS[scenario](cluster))
    figures |= {"cpu_seconds": time.process_time() - cpu, "peak_mib": memory_mib(os.getpid())}
    figures["longest_step_ms"] = 1000 * cluster.longest_step
    cluster.engine.check_invariants()
    return Result(scenario, "engine", options, figures, curves)
