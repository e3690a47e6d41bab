"""Writes as values. Each applies only to the version of the object that it was worked out on."""

from typing import NamedTuple

import msgspec

from moorage_shim.kube.client import JSON, JSON_PATCH, MERGE_PATCH, KubeClient
from moorage_shim.kube.meta import Kind, Meta
from moorage_shim.workloads.api.names import IN_USE_FINALIZER
from moorage_shim.workloads.api.workload import Json


class Note(NamedTuple):
    """An event to record once the write has succeeded."""

    reason: str
    message: str
    warning: bool = False


class Write(NamedTuple):
    method: str
    path: str
    body: object
    content_type: str
    #: The version that it replaces; None for a new object.
    based_on: Meta | None
    notes: tuple[Note, ...] = ()
    #: It takes an admission's additions out of a job's templates.
    restores: bool = False
    #: It gives quota back because the job is at rest.
    releases: bool = False

    async def send(self, client: KubeClient) -> bytes:
        return await client.request(
            self.method, self.path, self.body, content_type=self.content_type
        )


def create(kind: Kind, manifest: Json, *notes: Note) -> Write:
    return Write("POST", kind.path(manifest["metadata"]["namespace"]), manifest, JSON, None, notes)


def delete(kind: Kind, meta: Meta) -> Write:
    return Write("DELETE", kind.path_of(meta), {"preconditions": {"uid": meta.uid}}, JSON, meta)


def merge(kind: Kind, meta: Meta, change: Json, *notes: Note) -> Write:
    """A merge patch of the status, if `change` has one, or else of the object."""
    metadata = change.get("metadata", {}) | {"resourceVersion": meta.resource_version}
    path = kind.path_of(meta) + ("/status" if "status" in change else "")
    return Write("PATCH", path, change | {"metadata": metadata}, MERGE_PATCH, meta, notes)


def put_at(kind: Kind, meta: Meta, values: Json, *notes: Note) -> Write:
    """Set values by JSON pointer, which unlike a merge patch can reach into a list."""
    values = {"/metadata/resourceVersion": meta.resource_version} | values
    steps = [{"op": "add", "path": pointer, "value": value} for pointer, value in values.items()]
    return Write("PATCH", kind.path_of(meta), steps, JSON_PATCH, meta, notes)


def status(kind: Kind, meta: Meta, old: object, new: object, *notes: Note) -> Write | None:
    if old == new:
        return None
    change = _difference(msgspec.to_builtins(old), msgspec.to_builtins(new))
    return merge(kind, meta, {"status": change}, *notes)


def add_finalizer(kind: Kind, meta: Meta) -> Write | None:
    if IN_USE_FINALIZER in meta.finalizers or meta.deletion_timestamp:
        return None
    return merge(kind, meta, {"metadata": {"finalizers": [*meta.finalizers, IN_USE_FINALIZER]}})


def drop_finalizer(kind: Kind, meta: Meta) -> Write | None:
    if IN_USE_FINALIZER not in meta.finalizers:
        return None
    others = [name for name in meta.finalizers if name != IN_USE_FINALIZER]
    return merge(kind, meta, {"metadata": {"finalizers": others}})


def _difference(old: Json, new: Json) -> Json:
    change: Json = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if value != (before := old.get(key)):
            both_maps = isinstance(value, dict) and isinstance(before, dict)
            change[key] = _difference(old[key], value) if both_maps else value
    return change
