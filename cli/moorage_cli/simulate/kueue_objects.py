"""Reads Kueue's queue objects from a file, and checks them as the API server would."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from moorage_api.document import Node, nearest, objects, shown
from moorage_api.quantity import QuantityError, parse_scaled
from moorage_core.config import Config
from moorage_shim.kube.meta import Object
from moorage_shim.workloads import config, crds
from moorage_shim.workloads.api.names import GROUP
from moorage_shim.workloads.api.queues import ClusterQueue, Cohort, Flavor, LocalQueue, Topology
from moorage_shim.workloads.api.workload import Json
from moorage_shim.workloads.crds.schema import QUANTITY, STRING, map_of, record
from moorage_shim.workloads.settings import Settings
from moorage_shim.workloads.view import View

Kind = TypeVar("Kind", bound=Object)

_KINDS = ("ResourceFlavor", "Cohort", "ClusterQueue", "LocalQueue", "Topology")
_METADATA = record(
    "name", name=STRING, namespace=STRING, labels=map_of(STRING), annotations=map_of(STRING)
)


@dataclass(frozen=True, slots=True)
class KueueFile(View):
    #: Of a Configuration among the objects. A replay reads its fair sharing and exclusions.
    settings: Settings | None = None
    #: Of the queue file's ConfigMap among them.
    queue_file: Config | None = None


def read_view(text: str) -> KueueFile | None:
    """None if there is no such object. Other kinds are passed over."""
    found = [
        node
        for node in objects(text)
        if node["kind"].text() in _KINDS and node["apiVersion"].text().startswith(f"{GROUP}/")
    ]
    if not found:
        return None
    configuration = config.find(text)
    return KueueFile(
        settings=config.settings_of(configuration) if configuration else None,
        flavors=_by_key(found, "ResourceFlavor", Flavor),
        topologies=_by_key(found, "Topology", Topology),
        cohorts=_by_key(found, "Cohort", Cohort),
        cluster_queues=_by_key(found, "ClusterQueue", ClusterQueue),
        local_queues=_by_key(found, "LocalQueue", LocalQueue),
    )


def _by_key(nodes: list[Node], kind: str, shape: type[Kind]) -> dict[str, Kind]:
    crd = next(each["spec"] for each in crds.definitions() if each["spec"]["names"]["kind"] == kind)
    schemas = {f"{GROUP}/{v['name']}": v["schema"]["openAPIV3Schema"] for v in crd["versions"]}
    read: dict[str, Kind] = {}
    for node in (each for each in nodes if each["kind"].text() == kind):
        node.with_keys("apiVersion", "kind", "metadata", "spec", "status")
        schema = schemas[_value(node["apiVersion"], STRING | {"enum": list(schemas)})]
        metadata = dict(_fields(node["metadata"], _METADATA))
        namespace = metadata.pop("namespace", "default")
        if crd["scope"] == "Namespaced":
            metadata["namespace"] = namespace
        spec = _value(node["spec"], schema["properties"]["spec"])
        try:
            each = msgspec.convert({"metadata": metadata, "spec": spec}, shape)
        except msgspec.ValidationError as error:
            raise node.error(str(error)) from None
        if read.setdefault(each.metadata.key, each) is not each:
            raise node.error(f"{kind} {shown(each.metadata.key)} is given twice")
    return read


def _value(node: Node, schema: Json) -> Any:
    """Nobody has checked a file: a slip such as `Strict` for `StrictFIFO` must not pass."""
    if schema.keys() >= QUANTITY.keys():
        try:
            parse_scaled(node.text())
        except QuantityError as error:
            raise node.error(f"{node.key}: {error}") from None
        return node.text()
    match schema["type"]:
        case "object" if "properties" in schema:
            return dict(_fields(node.with_keys(*schema["properties"]), schema))
        case "object" if "additionalProperties" in schema:
            inner = schema["additionalProperties"]
            return {key: _value(each, inner) for key, each in node.mapping().items()}
        case "object":
            return {key: each.plain() for key, each in node.mapping().items()}
        case "array":
            return _list(node, schema)
        case "integer":
            return node.integer(64 if schema["format"] == "int64" else 32)
        case "boolean":
            return node.flag()
    text, choices = node.text(), schema.get("enum")
    if choices and text not in choices:
        raise node.error(f"{node.key} cannot be {shown(text)}; {nearest(text, choices)}")
    return text


def _fields(node: Node, schema: Json) -> Iterator[tuple[str, Any]]:
    for key, inner in schema["properties"].items():
        if node[key].value is not None:
            yield key, _value(node[key], inner)
        elif key in schema.get("required", ()):
            raise node.error(f"{node.key} needs {key}")


def _list(node: Node, schema: Json) -> list[Any]:
    items = [_value(each, schema["items"]) for each in node.entries()]
    least, most = schema.get("minItems", 0), schema.get("maxItems", len(items))
    if not least <= len(items) <= most:
        raise node.error(f"{node.key} must have {least} to {most} entries")
    for key in schema.get("x-kubernetes-list-map-keys", ()):
        if len({item[key] for item in items}) < len(items):
            raise node.error(f"two entries of {node.key} have the same {key}")
    return items
