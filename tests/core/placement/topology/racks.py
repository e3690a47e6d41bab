"""A cluster of blocks, racks and hosts. The node `xa1` is in block x, and in its rack a."""

from collections import Counter

from moorage_api.v1 import constraints_pb2 as rules
from moorage_api.v1 import topology_pb2 as topology
from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec
from moorage_core.model.topology import HOSTNAME as HOST
from tests.core.actions.admission.owner import Owner, pod_set

LEVELS = ["block", "rack", HOST]
WIDTH = {"block": 1, "rack": 2, HOST: None}  # how much of a node's name is its domain


def request(slices=None, **fields):
    layers = [topology.Slice(level=level, size=size) for level, size in (slices or {}).items()]
    return topology.TopologyRequest(slices=layers, **fields)


def labels_of(name):
    return {"block": name[0], "rack": name[1], HOST: name}


def add_node(name, cpu, **fields):
    return cmd.AddNode(name, {"cpu": cpu * 1000, "pods": 5000}, labels=labels_of(name), **fields)


def apart(key=HOST):
    """Anti-affinity among the pods that have the label `job`."""
    selector = rules.LabelSelector(requirements=[rules.Requirement(key="job", operator="Exists")])
    term = rules.PodTerm(selector=selector, topology_key=key, namespaces=["ns"])
    return rules.Constraints(pod_anti_affinity=[term])


class Racks(Owner):
    def __init__(self, levels=LEVELS, queue=None, **racks):
        super().__init__()
        self.sizes = {f"{r}{n}": cpu for r, each in racks.items() for n, cpu in enumerate(each, 1)}
        self.tree(levels)
        self.flavor("default", topology="tree")
        self.queue("q", 100_000, **(queue or {}))
        for name, cpu in self.sizes.items():
            self.send(add_node(name, cpu))

    def tree(self, levels=LEVELS):
        self.put_object("tree", put_topology=topology.Topology(name="tree", levels=levels))

    def job(self, name, count, cpu=1, priority=0, max_runtime=0, **asked):
        sets = [pod_set(count=count, cpu=cpu, topology=request(**asked))]
        self.start(name, sets=sets, priority=priority, max_runtime=max_runtime)

    def members(self, job, ranks, cpu=1, pod_set="main", suffix="", **fields):
        for rank in ranks:
            size = {"cpu": cpu * 1000, "pods": 1}
            self.ask(f"{job}-{rank}{suffix}", job, size, pod_set=pod_set, rank=rank, **fields)
        self.settle()

    def gang(self, name, minimum, pods=None, fields=None, **asked):
        self.app(name, gang=GangSpec(min_members=minimum, topology=request(**asked)))
        self.members(name, range(pods or minimum), **(fields or {}))

    def by_rank(self, job, pod_set="main"):
        """The nodes of its pods and its holds."""
        asks = self.s.partition.applications[job].asks.values()
        placed = (a for a in asks if a.binding and a.pod_set == pod_set and not a.leaving)
        return [ask.binding.node.name for ask in sorted(placed, key=lambda ask: ask.rank)]

    def spread(self, job, level="rack", pod_set="main"):
        return dict(Counter(name[: WIDTH[level]] for name in self.by_rank(job, pod_set)))

    def assigned(self, job):
        """The stored assignment, with one entry for each rank."""
        given = self.stored[job].admission.pod_sets[0].topology
        return ["".join(each.values) for each in given.domains for _ in range(each.count)]

    def lose(self, *nodes):
        """As when a machine is deleted: its pods outlive it for a while."""
        pods = [k for n in nodes for k, a in self.s.partition.nodes[n].asks.items() if not a.hold]
        for name in nodes:
            self.send(cmd.RemoveNode(name, keep_asks=True))
        self.release(*pods, replace=True)
        self.settle()

    def evicted_for(self, job):
        return [pb.PreemptionCause.Name(m.preempted.cause) for m in self.heard("preempted", job)]
