"""With the rules inside the engine, no pod is left waiting that has somewhere to go."""

import pytest

from moorage_core.config import default_config
from moorage_core.engine import Engine
from moorage_core.engine import commands as cmd
from moorage_core.model import AskState, Labels, ShapeSpec, Taint
from moorage_core.model.decisions import Rejected
from moorage_core.placement.one_pod import choose
from tests.core.filters import manifests as m
from tests.core.filters.generator import NAMESPACES, NODES, Generator
from tests.core.filters.world import cluster_object, constraints_of

STEPS = 80


class Churn:
    def __init__(self, seed):
        self.random = Generator(seed)
        self.storage = seed % 3 == 0
        self.engine = Engine(default_config())
        self.scheduler = self.engine.partitions[cmd.DEFAULT_PARTITION]
        self.apply(cmd.AddApplication("app", tags={"namespace": "default"}))
        for name in NODES[:3]:
            self.put_node(name)
        for manifest in self.random.storage_objects():
            self.apply(cmd.PutObject(cluster_object(manifest)))

    def apply(self, command):
        self.engine.apply(command, now=1.0)

    def put_node(self, name):
        manifest = self.random.node(name)
        fields = {
            "capacity": {"pods": self.random.choice([1, 2, 8])},
            "labels": manifest["metadata"]["labels"],
            "taints": tuple(Taint(**taint) for taint in manifest["spec"]["taints"]),
        }
        known = name in self.scheduler.partition.nodes
        self.apply((cmd.UpdateNode if known else cmd.AddNode)(name, **fields))

    def put_pods(self, key, node=""):
        """A few replicas that wait, or one pod that another scheduler has put on `node`."""
        random = self.random
        pod = random.pod(key, storage=self.storage, busy=0.1 if self.storage else 0.35)
        meta = pod["metadata"]
        meta["annotations"] = m.PER_TERM if random.chance(0.3) else {}
        shape = ShapeSpec((("pods", 1),), constraints_of(pod, template=True, bound=bool(node)))
        for replica in range(1 if node else random.randint(1, 3)):
            labels = Labels.of(
                meta["namespace"], meta["labels"] | random.labels({"rev": ["x"]}, 0.3)
            )
            application = "" if node else "app"
            self.apply(cmd.PutAsk(f"{key}-{replica}", application, shape, node=node, labels=labels))

    def change(self, step):
        random, partition = self.random, self.scheduler.partition
        match random.choice(["node", "object", "pods", "pods", "foreign", "release", "release"]):
            case "node" if random.chance(0.2):
                self.apply(cmd.RemoveNode(random.choice(NODES)))
            case "node":
                self.put_node(random.choice(NODES))
            case "object":
                namespaces = [random.namespace(name) for name in NAMESPACES]
                manifest = random.choice(random.storage_objects() if self.storage else namespaces)
                self.apply(cmd.PutObject(cluster_object(manifest)))
            case "foreign":
                self.put_pods(f"p{step}", random.choice(NODES))
            case "release" if placed := [key for key, a in partition.asks.items() if a.binding]:
                self.apply(cmd.ReleaseAsk(random.choice(placed)))
            case _:
                self.put_pods(f"p{step}")


@pytest.mark.parametrize("seed", range(15))
def test_at_rest_no_waiting_pod_has_a_feasible_node(seed):
    churn = Churn(seed)
    engine, room = churn.engine, churn.scheduler.timeline.open_room
    for step in range(STEPS):
        churn.change(step)
        assert not engine.run(1.0, 10_000), "the engine does not come to rest"
        assert not [each for each in engine.drain() if isinstance(each, Rejected)]
        engine.check_invariants()
        for ask in churn.scheduler.partition.asks.values():
            if ask.state is AskState.WAITING:
                assert choose(room.nodes, ask, room, 1.0) is None, (
                    f"{ask} was not requeued at step {step}"
                )
