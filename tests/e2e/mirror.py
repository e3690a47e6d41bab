"""Moorage's answers about a cluster, in process: the shim's translation, the wire, the engine."""

import json

import msgspec

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_core.config import default_config
from moorage_core.engine import Engine
from moorage_core.engine.commands import DEFAULT_PARTITION
from moorage_core.model import Ask, Labels, ShapeSpec
from moorage_core.model.decisions import Rejected
from moorage_core.server.stream.decode import Decoder
from moorage_shim.kube.objects import Node, Pod
from moorage_shim.translate.cluster import node_message
from moorage_shim.translate.pods import ask_message
from moorage_shim.translate.shapes import ShapeCompiler
from tests.core.filters.world import cluster_object


def _decode(stored, struct):
    return msgspec.json.decode(json.dumps(stored), type=struct)


class Mirror:
    def __init__(self):
        self._engine = Engine(default_config())
        self._decoder = Decoder(DEFAULT_PARTITION)
        self._shapes = ShapeCompiler()
        self._scheduler = self._engine.partitions[DEFAULT_PARTITION]

    def put(self, stored):
        """An object as the API server has it. A pod must be bound."""
        if stored["kind"] == "Node":
            self._send(add_node=node_message(_decode(stored, Node)))
        elif stored["kind"] == "Pod":
            pod = _decode(stored, Pod)
            ask = ask_message(pod, "", 1)
            ask.node = pod.spec.node_name
            self._send(define_shape=self._shapes.shape(pod, foreign=True).message(1))
            self._send(put_ask=ask)
        else:
            self._send(put_object=cluster_object(stored))

    def scores(self, stored):
        """The feasible nodes of a pending pod, each with its score for the pod's preferences."""
        s, pod = self._scheduler, _decode(stored, Pod)
        shape = s.cluster.shapes.get(ShapeSpec(*self._shapes.shape(pod)))
        labels = Labels.of(pod.metadata.namespace, pod.metadata.labels)
        allowed = s.cluster.nodes.allowed(Ask(pod.metadata.uid, None, shape, labels=labels))
        indexes = s.cluster.nodes.fitting(shape.requests, allowed)
        scores = s.cluster.filters.preference(shape.rules, labels, indexes)
        self._engine.check_invariants()
        names = (s.cluster.nodes.by_index[index].name for index in indexes)
        return dict(zip(names, scores.tolist(), strict=True))

    def _send(self, **kind):
        if command := self._decoder.decode(pb.Command(**kind), check_size=True):
            self._engine.apply(command, now=0.0)
        assert not [each for each in self._engine.drain() if isinstance(each, Rejected)]
