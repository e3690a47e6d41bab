"""The watched classes, slices and taint rules, and HAMi's nodes. The core hears of each change."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from moorage_api.errors import MoorageError
from moorage_api.v1 import devices_pb2 as pb
from moorage_shim.devices import api, hami, messages
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.meta import Kind, Object
from moorage_shim.kube.objects import Node
from moorage_shim.kube.watch import Watch

T = TypeVar("T", bound=Object)


class Inventory:
    def __init__(
        self, client: KubeClient, nodes: Mapping[str, Node], send: Callable[[pb.DeviceObject], None]
    ) -> None:
        self._client, self._nodes, self._send = client, nodes, send
        self.watches: dict[Watch[Any], Callable[[Any], pb.DeviceObject]] = {}
        self.classes = self._watch(api.DeviceClass, messages.class_message, api.CLASSES)
        self._slices = self._watch(api.ResourceSlice, messages.slice_message, api.SLICES)
        self._watch(api.TaintRule, messages.rule_message, *api.TAINT_RULES)
        self._pools: dict[tuple[str, str], dict[str, None]] = {}

    def snapshot(self) -> None:
        for watch, translate in self.watches.items():
            for each in watch.objects.values():
                self._send(translate(each))
        for node in self._nodes.values():
            self.on_node(None, node)

    def device(self, driver: str, pool: str, name: str) -> api.Device | None:
        specs = [self._slices[each].spec for each in self._pools.get((driver, pool), ())]
        newest = max((each.pool.generation for each in specs), default=0)
        current = (each.devices() for each in specs if each.pool.generation == newest)
        return next((each for devices in current for each in devices if each.name == name), None)

    def on_node(self, old: Node | None, new: Node | None) -> None:
        before, after = _hami_slice(old), _hami_slice(new)
        if after is not None and after != before:
            self._send(pb.DeviceObject(device_class=hami.CLASS))
            self._send(after)
        elif after is None and before is not None:
            before.removed = True
            self._send(before)

    def _watch(
        self, shape: type[T], translate: Callable[[T], pb.DeviceObject], kind: Kind, *older: Kind
    ) -> dict[str, T]:
        changed = partial(self._on_change, translate)
        watch = Watch(self._client, kind, shape, changed, optional=True, older_versions=older)
        self.watches[watch] = translate
        return watch.objects

    def _on_change(
        self, translate: Callable[[T], pb.DeviceObject], old: T | None, new: T | None
    ) -> None:
        if isinstance(old, api.ResourceSlice):
            names = self._pools[pool := (old.spec.driver, old.spec.pool.name)]
            del names[old.metadata.name]
            if not names:
                del self._pools[pool]
        if isinstance(new, api.ResourceSlice):
            pool = new.spec.driver, new.spec.pool.name
            self._pools.setdefault(pool, {})[new.metadata.name] = None
        if source := new or old:
            change = translate(source)
            change.removed = new is None
            self._send(change)


def _hami_slice(node: Node | None) -> pb.DeviceObject | None:
    try:
        gpus = hami.gpus_of(node) if node else None
    except MoorageError:  # `stream.nodes` reports it
        return None
    return hami.slice_message(node, gpus) if node and gpus is not None else None
