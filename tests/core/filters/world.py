"""A Filters that is fed manifests through the shim's translators, and answers in node names."""

import itertools
from contextlib import contextmanager

import msgspec
import numpy as np

from moorage_api.v1 import constraints_pb2 as pb
from moorage_core.filters import Filters, Reason
from moorage_core.model import Ask, Labels, Node, Shape, ShapeSpec, Taint
from moorage_shim.translate import storage
from moorage_shim.translate.constraints import PlacementSpec, pod_constraints
from tests.core.filters.indexes import check

_KINDS = {each.kind.plural: each for each in storage.KINDS}


def constraints_of(manifest, **options):
    meta = manifest["metadata"]
    return pod_constraints(
        msgspec.convert(manifest["spec"], PlacementSpec),
        namespace=meta["namespace"],
        name=meta["name"],
        uid=meta.get("uid", meta["name"]),
        labels=meta.get("labels") or {},
        annotations=meta.get("annotations") or {},
        **options,
    )


def cluster_object(manifest):
    if manifest["kind"] == "Namespace":
        meta = manifest["metadata"]
        return pb.ClusterObject(namespace=pb.Namespace(name=meta["name"], labels=meta["labels"]))
    singular = manifest["kind"].lower().removesuffix("y")
    kind = next(_KINDS[p] for end in ("s", "es", "ies") if (p := singular + end) in _KINDS)
    return kind.translate(msgspec.convert(manifest, kind.struct))


def _key(manifest):
    return manifest["kind"], manifest["metadata"]["name"]


class World:
    def __init__(self, *manifests):
        self.fit = Filters()
        self.nodes = {}
        self.placed = {}
        self.assigned = {}
        self.manifests = {}
        self.put(*manifests)

    def put(self, *manifests):
        """Add or replace objects. A pod must have its `nodeName`."""
        for manifest in manifests:
            if manifest["kind"] == "Pod":
                self.place(manifest, manifest["spec"]["nodeName"], running=True)
                continue
            self.manifests[_key(manifest)] = manifest
            if manifest["kind"] == "Node":
                self._put_node(manifest)
            else:
                self.fit.put_object(cluster_object(manifest))

    def _put_node(self, manifest):
        name, spec = manifest["metadata"]["name"], manifest["spec"]
        if name not in self.nodes:
            taken = {each.index for each in self.nodes.values()}
            index = next(i for i in itertools.count() if i not in taken)
            self.nodes[name] = Node(name, name, index=index)
        node = self.nodes[name]
        node.labels = manifest["metadata"]["labels"]
        node.unschedulable = spec.get("unschedulable", False)
        node.taints = tuple(
            Taint(t["key"], t.get("value", ""), t["effect"]) for t in spec.get("taints", [])
        )
        self.fit.put_node(node)

    def remove(self, kind, name):
        manifest = self.manifests.pop((kind, name))
        if kind == "Pod":
            ask, node = self.placed.pop(name)
            del self.assigned[ask]
            self.fit.remove_pod(ask, node)
            self.fit.release(ask.shape.rules)
        elif kind == "Node":
            for pod in [pod for pod, (_, node) in self.placed.items() if node.name == name]:
                self.remove("Pod", pod)
            self.fit.remove_node(self.nodes.pop(name))
        else:
            change = cluster_object(manifest)
            change.removed = True
            self.fit.put_object(change)

    def ask(self, manifest, running=False):
        """A pod that has not been through an API server is compiled as a template would be."""
        meta = manifest["metadata"]
        constraints = constraints_of(manifest, bound=running, template="uid" not in meta)
        return Ask(
            meta["name"],
            None,
            Shape(ShapeSpec((), constraints), (), self.fit.compile(constraints), (), ()),
            labels=Labels.of(meta["namespace"], meta.get("labels") or {}),
            terminating="deletionTimestamp" in meta,
            running=running,
        )

    def place(self, manifest, node_name, running=False):
        """Returns the volume chosen for each waiting claim; "" means one is to be provisioned."""
        ask, node = self.ask(manifest, running), self.nodes[node_name]
        self.manifests[_key(manifest)] = manifest
        self.placed[ask.key] = ask, node
        self.assigned[ask] = self.fit.add_pod(ask, node)
        return {choice.claim: choice.volume for choice in self.assigned[ask]}

    def names(self, nodes):
        return {name for name, node in self.nodes.items() if nodes >> node.index & 1}

    def feasible(self, ask):
        rules = ask.shape.rules
        return self.names(self.fit.static(rules) & self.fit.dynamic(rules, ask.labels))

    def fits(self, manifest):
        ask = self.ask(manifest)
        names = self.feasible(ask)
        self.fit.release(ask.shape.rules)
        return names

    def scores(self, ask, names=None):
        names = sorted(self.feasible(ask) if names is None else names)
        indexes = np.array([self.nodes[name].index for name in names], dtype=np.intp)
        scores = self.fit.preference(ask.shape.rules, ask.labels, indexes)
        return dict(zip(names, scores.tolist(), strict=True))

    def refusals(self, manifest, short=None):
        ask = self.ask(manifest)
        short = {Reason(text): nodes for text, nodes in (short or {}).items()}
        found = self.fit.refusals(ask.shape.rules, ask.labels, short)
        return {reason.text: count for reason, count in found.items()}

    @contextmanager
    def transaction(self):
        self.fit.begin_transaction()
        yield
        self.fit.end_transaction()

    def check(self):
        check(self.fit, ((ask, node) for ask, node in self.placed.values()))
