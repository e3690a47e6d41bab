"""Short ways to write the OpenAPI schemas of custom resources."""

import re

from moorage_shim.workloads.api.workload import Json
from moorage_shim.workloads.crds.descriptions import described

STRING: Json = {"type": "string"}
BOOLEAN: Json = {"type": "boolean"}
INT32: Json = {"type": "integer", "format": "int32"}
COUNT: Json = INT32 | {"minimum": 0}
TIME: Json = STRING | {"format": "date-time"}
QUANTITY: Json = {
    "x-kubernetes-int-or-string": True,
    "pattern": r"^\+?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?\d+)?$",
}
# Kept as written: pod templates, and fields that Moorage only reports as unsupported.
ANY_OBJECT: Json = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def record(*required: str, **fields: Json) -> Json:
    schema: Json = {"type": "object", "properties": fields}
    return schema | {"required": list(required)} if required else schema


def map_of(value: Json) -> Json:
    return {"type": "object", "additionalProperties": value}


def list_of(item: Json, *, key: str = "", least: int = 0, most: int = 0) -> Json:
    """With `key`, no two items may share that field."""
    schema: Json = {"type": "array", "items": item}
    if key:
        schema |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}
    bounds = {"minItems": least, "maxItems": most}
    return schema | {name: bound for name, bound in bounds.items() if bound}


def one_of(default: str, *others: str) -> Json:
    return STRING | {"enum": [default, *others], "default": default}


def checked(schema: Json, rules: dict[str, str]) -> Json:
    """Add CEL rules, given by the message that each one fails with."""
    checks = [{"rule": rule, "message": message} for message, rule in rules.items()]
    return schema | {"x-kubernetes-validations": checks}


def column(name: str, path: str, kind: str = "string") -> Json:
    return {"name": name, "jsonPath": path, "type": kind}


def definition(
    api_version: str,
    kind: str,
    body: Json,
    *,
    namespaced: bool = False,
    older_version: str = "",
    short_names: tuple[str, ...] = (),
    columns: tuple[Json, ...] = (),
    selectable: str = "",
) -> Json:
    """A CRD that stores `api_version`. An older version shares the schema, so nothing is pruned."""
    group, stored = api_version.split("/")
    plural = re.sub("ys$", "ies", kind.lower() + ("es" if kind.endswith("s") else "s"))
    header = {"apiVersion": STRING, "kind": STRING, "metadata": {"type": "object"}}
    body = described(body, kind)
    version: Json = {
        "served": True,
        "schema": {"openAPIV3Schema": body | {"properties": header | body["properties"]}},
        "additionalPrinterColumns": [
            *columns,
            column("Age", ".metadata.creationTimestamp", "date"),
        ],
    }
    if "status" in body["properties"]:
        version["subresources"] = {"status": {}}
    if selectable:
        version["selectableFields"] = [{"jsonPath": selectable}]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced" if namespaced else "Cluster",
            "names": {"kind": kind, "plural": plural, "shortNames": list(short_names)},
            # The null makes `kubectl apply` remove the conversion webhook of Kueue's own CRD.
            "conversion": {"strategy": "None", "webhook": None},
            "versions": [
                {"name": name, "storage": name == stored} | version
                for name in (older_version, stored)
                if name
            ],
        },
    }


CONDITIONS = list_of(
    record(
        "type",
        "status",
        "reason",
        "lastTransitionTime",
        type=STRING | {"maxLength": 316},
        status=STRING | {"enum": ["True", "False", "Unknown"]},
        reason=STRING,
        message=STRING,
        lastTransitionTime=TIME,
        observedGeneration={"type": "integer", "format": "int64"},
    ),
    key="type",
    most=32,
)
