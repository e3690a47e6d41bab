"""Queues that compete for a full cluster."""

from moorage_api.v1 import constraints_pb2 as pb
from moorage_core.model import Labels
from moorage_core.query import waits
from tests.core.engine.rig import Rig, resource

DELAY = 30


def queue(name, guaranteed=None, most=None, children=(), **properties):
    """Sizes are cores, or mappings of quantities."""
    sizes = {"guaranteed": guaranteed, "max": most}
    resources = {k: v if isinstance(v, dict) else {"cpu": v} for k, v in sizes.items() if v}
    names = {
        "policy": "preemption.policy",
        "offset": "priority.offset",
        "fence": "priority.policy",
        "shrink": "quota.preemption.delay",
        "min_runtime": "moorage.io/min-runtime",
        "by_priority": "moorage.io/preempt-lower-priority",
    }
    settings = {names[key]: str(value) for key, value in properties.items()}
    return {"name": name, "resources": resources, "queues": list(children), "properties": settings}


def role(name):
    return Labels.of("ns", {"role": name})


def selecting(name):
    return pb.LabelSelector(requirements=[pb.Requirement(key="role", operator="In", values=[name])])


def about(kind, name):
    term = pb.PodTerm(topology_key="host", selector=selecting(name), namespaces=["ns"])
    return pb.Constraints(**{kind: [term]}).SerializeToString()


class Teams(Rig):
    """Each leaf has an application of its own name. By default `owed` is guaranteed 4 cores."""

    def __init__(self, *queues, nodes=(4,), **partition):
        super().__init__(queues or (queue("hog"), queue("owed", 4)), **partition)
        for number, size in enumerate(nodes):
            self.node(f"n{number}", resource(size), labels={"host": f"n{number}"})
        for each in list(self.s.partition.root.walk()):
            if each.is_leaf:
                self.app(each.name, each.path)

    def run(self, app, count, size=1, node="n0", **fields):
        return self.asks(app, count, size, node=node, **fields)

    def want(self, app, count=1, size=1, **fields):
        return self.asks(app, count, size, **{"may_preempt": True, **fields})

    def victims_leave(self):
        self.release(*(key for key in self.evicted() if key in self.s.partition.asks))
        self.settle()

    def play(self):
        """Let the delay pass and the victims go, and say who they were."""
        self.wait(DELAY + 5)
        self.victims_leave()
        return sorted(self.evicted())

    def note(self, key):
        return waits.of_ask(self.s, self.s.partition.asks[key]).preemption
