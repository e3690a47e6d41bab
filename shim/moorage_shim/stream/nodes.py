"""Keeps the core's nodes equal to the cluster's."""

import structlog

from moorage_api.errors import MoorageError
from moorage_api.quantity import QuantityError
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_shim.binder.events import EventRecorder
from moorage_shim.cluster import Cluster
from moorage_shim.devices import hami
from moorage_shim.kube.objects import Node
from moorage_shim.translate.cluster import node_message
from moorage_shim.translate.maintenance import windows_of

log = structlog.get_logger()


class Nodes:
    def __init__(self, cluster: Cluster, events: EventRecorder, out: list[pb.Command]) -> None:
        self._nodes = cluster.nodes.objects
        self._events = events
        self._out = out
        self._uids: dict[str, str] = {}

    def sync(self, name: str) -> None:
        node, message = self._nodes.get(name), None
        if node is not None:
            try:
                message = node_message(node)
            except QuantityError as error:
                self._report(node, str(error))
            self._check_hami(node)
            if fault := windows_of(node.metadata)[1]:
                log.warning("a maintenance window cannot be read", node=name, cause=fault)
                subject = ("v1", "Node", node.metadata)
                self._events.record(*subject, "InvalidMaintenanceWindow", fault, warning=True)
        if name in self._uids and (message is None or message.uid != self._uids[name]):
            self._remove(name)
        if message is None:
            return
        if name in self._uids:
            self._out.append(pb.Command(update_node=message))
        else:
            self._uids[name] = message.uid
            self._out.append(pb.Command(add_node=message))

    def refused(self, uid: str, cause: str) -> None:
        """Leave the node out until it changes: an older state of it must not stay in use."""
        name = next((name for name, known in self._uids.items() if known == uid), None)
        if name is not None:
            self._remove(name)
            if node := self._nodes.get(name):
                self._report(node, cause)

    def _check_hami(self, node: Node) -> None:
        try:
            hami.gpus_of(node)
        except MoorageError as error:
            cause = f"its GPUs are left out: {error}"
            log.warning("HAMi's GPUs cannot be read", node=node.metadata.name, cause=cause)
            self._events.record("v1", "Node", node.metadata, "InvalidDevices", cause, warning=True)

    def _remove(self, name: str) -> None:
        # Pods outlive their node's object, and take their room again if it comes back.
        removal = pb.RemoveNode(uid=self._uids.pop(name), keep_asks=True)
        self._out.append(pb.Command(remove_node=removal))

    def _report(self, node: Node, cause: str) -> None:
        log.warning("node is left out", node=node.metadata.name, cause=cause)
        self._events.record("v1", "Node", node.metadata, "NodeRejected", cause, warning=True)
