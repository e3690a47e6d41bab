"""Drives an engine in this process, in virtual time, as its shim would. It counts the CPU."""

from __future__ import annotations

import gc
import json
import random
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from moorage_api.v1 import devices_pb2
from moorage_api.v1 import workloads_pb2 as pb
from moorage_api.v1.constraints_pb2 import Constraints
from moorage_api.v1.topology_pb2 import Topology
from moorage_cli.bench.ledger import BenchError
from moorage_cli.bench.workload import CORE, GIB, HOST_LABEL, Options
from moorage_core.config import parse_config
from moorage_core.engine import Engine, commands
from moorage_core.model import Resource, ShapeSpec, amounts_of
from moorage_core.model.decisions import Bound, Rejected, Waiting, WorkloadDecision

EPOCH = 1_700_000_000.0
NODE_CORES = 16
RACK_NODES = 10
CORES_A_GPU = 2
_NAME = "bench"
_GPU = "gpu.example.com"
_MIB = 1 << 20


def sized(chance: random.Random, cores: int) -> dict[str, int]:
    """Hardly any two are alike."""
    return {"cpu": cores * CORE, "memory": chance.randint(1, 8192) * _MIB}


@contextmanager
def without_collections() -> Iterator[None]:
    """A server collects garbage far less often than this process."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class EngineDriver:
    def __init__(self, options: Options, nodes: int, queues: int = 1) -> None:
        leaves = [{"name": f"q{n}"} for n in range(queues)]
        root = {"name": "root", "submitacl": "*", "queues": leaves}
        uncapped = {"maxevictionsperminute": 1_000_000_000}
        partition = {"name": "default", "queues": [root], "preemption": uncapped}
        self.engine = Engine(parse_config(json.dumps({"partitions": [partition]})))
        self.options, self.now = options, EPOCH
        self._chance = random.Random(options.seed)
        self.stored: dict[str, pb.Workload] = {}
        #: The admitted Workloads, and the applications with a bound pod. The oldest is first.
        self.running: dict[str, None] = {}
        self.evicted: dict[str, None] = {}
        self.unstored: deque[pb.WorkloadDecision] = deque()  # admissions and evictions
        self.stores_at_once = True
        self.heard: Counter[str] = Counter()
        self.cpu = self.longest_step = 0.0
        capacity: Resource = {"cpu": NODE_CORES * CORE, "memory": 8 * NODE_CORES * GIB, "pods": 110}
        for index in range(nodes):
            labels = {"rack": str(index // RACK_NODES), HOST_LABEL: f"node-{index}"}
            self.apply(commands.AddNode(f"node-{index}", capacity, labels=labels))
        flavor = pb.Flavor(name=_NAME)
        if options.topology:
            flavor.topology = _NAME
            self._send(put_topology=Topology(name=_NAME, levels=["rack", HOST_LABEL]))
        self._send(put_flavor=flavor)
        settings = pb.AdmissionSettings()
        if options.fair_sharing:
            settings.fair_strategies.extend(pb.PreemptionStrategy.values())
        if options.devices:
            settings.device_class_mappings.add(name=_GPU, classes=[_GPU])
            self._put_devices(nodes)
        self._send(settings=settings)

    def _put_devices(self, nodes: int) -> None:
        selector = f"device.driver == '{_GPU}'"
        known = devices_pb2.DeviceClass(name=_GPU, selectors=[selector])
        self.apply(commands.PutDeviceObject(devices_pb2.DeviceObject(device_class=known)))
        for node in map("node-{}".format, range(nodes)):
            part = devices_pb2.DeviceSlice(name=node, driver=_GPU, pool=node, slice_count=1)
            for number in range(NODE_CORES // CORES_A_GPU):
                part.devices.add(name=f"gpu-{number}", node=node)
            self.apply(commands.PutDeviceObject(devices_pb2.DeviceObject(slice=part)))

    def shape(self, requests: dict[str, int]) -> ShapeSpec:
        return ShapeSpec(amounts_of(requests), self._claims(requests).SerializeToString())

    def _claims(self, requests: dict[str, int]) -> Constraints:
        constraints = Constraints()
        if self.options.devices and (gpus := requests["cpu"] // (CORES_A_GPU * CORE)):
            request = constraints.device_claims.add(name="gpus").requests.add(name="gpus")
            request.options.add(name="gpus", device_class=_GPU, count=gpus)
        return constraints

    def put_queues(self, count: int, cores: int, per_cohort: int) -> None:
        """They borrow, reclaim, and preempt their own Workloads of lower priority."""
        quotas = [
            pb.ResourceQuota(resource="cpu", nominal=cores * CORE),
            pb.ResourceQuota(resource="memory", nominal=64 * cores * GIB),
        ]
        if self.options.devices:
            quotas.append(pb.ResourceQuota(resource=_GPU, nominal=cores // CORES_A_GPU))
        flavors = [pb.FlavorQuota(flavor=_NAME, resources=quotas)]
        covered = [each.resource for each in quotas]
        group = pb.ResourceGroup(covered_resources=covered, flavors=flavors)
        for index in range(count):
            queue = pb.ClusterQueue(
                name=f"q{index}",
                cohort=f"c{index // per_cohort}",
                resource_groups=[group],
                within_cluster_queue=pb.VICTIM_POLICY_LOWER_PRIORITY,
                reclaim_within_cohort=pb.VICTIM_POLICY_ANY,
            )
            self._send(put_cluster_queue=queue)

    def submit(self, queue: int, pods: int, requests: dict[str, int], priority: int = 0) -> str:
        self.heard["submitted"] += 1
        name = f"job-{self.heard['submitted']}"
        pod_set = pb.WorkloadPodSet(name="main", count=pods, requests=requests)
        pod_set.constraints.CopyFrom(self._claims(requests))
        if self.options.topology:
            pod_set.topology.required = "rack" if pods <= RACK_NODES else ""
            pod_set.topology.preferred = "" if pods <= RACK_NODES else "rack"
        self.stored[name] = pb.Workload(
            namespace="default",
            name=name,
            cluster_queue=f"q{queue}",
            pod_sets=[pod_set],
            priority=priority,
            queue_time=self.now + self.heard["submitted"] / 1e6,
            active=True,
            max_runtime=self.run_limit(),
        )
        self._put(name)
        return name

    def submit_small(self, queue: int, chance: random.Random) -> None:
        requests = sized(chance, chance.choice((1, 2, 4)))
        self.submit(queue, chance.choice((1, 1, 2, 4)), requests)

    def run_limit(self) -> float:
        """Up to a day, in whole minutes."""
        return 60 * self._chance.randint(10, 1440) if self.options.run_limits else 0

    def finish(self, name: str) -> None:
        self.running.pop(name, None)
        self.evicted.pop(name, None)
        if self.stored.pop(name, None):
            self._send(application=name, remove_workload=name)
        else:
            self.apply(commands.RemoveApplication(name))

    def apply(self, command: commands.Command) -> None:
        start = time.process_time()
        self.engine.apply(command, self.now)
        self._count(start)

    def settle(self, seconds: float = 0) -> None:
        """Lets that time pass, and the engine come to rest."""
        self.now += seconds
        busy = True
        while busy:
            start = time.process_time()
            busy = self.engine.run(self.now, 1)
            self._count(start)
            if not busy:
                busy = self._hear()

    def _count(self, start: float) -> None:
        took = time.process_time() - start
        self.cpu, self.longest_step = self.cpu + took, max(self.longest_step, took)

    def _hear(self) -> bool:
        decisions = self.engine.drain()
        for each in decisions:
            if isinstance(each, Rejected):
                raise BenchError(f"the engine refused {each.id}: {each.cause}")
            if isinstance(each, Bound):
                self.heard["started"] += each.application not in self.running
                self.running[each.application] = None
            elif isinstance(each, Waiting):
                self.heard["reasons"] += len(each.keys)
            elif isinstance(each, WorkloadDecision):
                self.heard["reasons"] += each.message.HasField("waiting")
                if each.message.WhichOneof("decision") in ("admitted", "preempted"):
                    self.unstored.append(each.message)
        while self.stores_at_once and self.unstored:
            self.store_next()
        return bool(decisions)

    def store_next(self) -> None:
        decision = self.unstored.popleft()
        name = decision.application
        if decision.HasField("admitted"):
            self.heard["started"] += 1
            self.running[name] = None
            self.stored[name].answered = decision.admitted.revision
            self.stored[name].admission.CopyFrom(decision.admitted.admission)
            self._put(name)
        elif name in self.running:
            del self.running[name]
            self.evicted[name] = None
            self.stored[name].evicted, self.stored[name].evicted_time = True, self.now
            self._put(name)

    def _put(self, name: str) -> None:
        self.stored[name].revision += 1
        self._send(application=name, put_workload=self.stored[name])

    def _send(self, **fields: Any) -> None:
        self.apply(commands.WorkloadCommand(pb.WorkloadCommand(**fields)))
