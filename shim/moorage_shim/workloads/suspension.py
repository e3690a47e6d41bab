"""A user's suspension of a job: sets or clears the marker, and leaves the rest to the scheduler."""

from typing import NamedTuple
from urllib.parse import quote

from moorage_api.errors import MoorageError
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import ForbiddenError, NotFoundError
from moorage_shim.kube.meta import Fields, Kind
from moorage_shim.workloads.api.conditions import Type
from moorage_shim.workloads.api.names import QUEUE_LABEL, SUSPENDED_ANNOTATION, WORKLOADS
from moorage_shim.workloads.api.workload import Json, Workload
from moorage_shim.workloads.facts import is_marked
from moorage_shim.workloads.kinds import JOB_KINDS, built_in_owner
from moorage_shim.workloads.kinds.base import QueuedJob, nested

Shape = type[QueuedJob] | type[Workload]

_SHAPES: dict[str, Shape] = {kind.KIND.lower(): kind for kind in JOB_KINDS} | {"workload": Workload}


class Result(NamedTuple):
    kind: str
    namespace: str
    name: str
    suspended: bool
    changed: bool


class _Workloads(Fields):
    items: list[Workload]


async def set_suspended(
    client: KubeClient, kind: str, namespace: str, name: str, *, suspended: bool
) -> Result:
    """An empty `kind` stands for whichever kind has an object of this name."""
    named = await _find(client, kind, namespace, name)
    job, workload = await _pair(client, named)
    if job.outcome() if job else workload and workload.status.true(Type.FINISHED):
        raise MoorageError(f"{_kind(named)} {namespace}/{name} has finished")
    changes = _suspension(job, workload) if suspended else _resumption(job, workload)
    for item, change in changes:
        # The UID keeps the patch off a newer object of the same name.
        change["metadata"] = change.get("metadata", {}) | {"uid": item.metadata.uid}
        await client.patch(_api(type(item)).path_of(item.metadata), change)
    return Result(_kind(named), namespace, name, suspended, changed=bool(changes))


Changes = list[tuple[QueuedJob | Workload, Json]]


def _suspension(job: QueuedJob | None, workload: Workload | None) -> Changes:
    marker: Json = {"metadata": {"annotations": {SUSPENDED_ANNOTATION: "true"}}}
    if is_marked(job, workload):
        return []
    if job:
        return [(job, marker if _is_queued(job, workload) else marker | nested(job.SUSPEND, True))]
    assert workload
    # An operator answers an eviction with a fresh Workload, unless this one is deactivated.
    return [(workload, marker | _spec(active=False) if workload.metadata.controller else marker)]


def _resumption(job: QueuedJob | None, workload: Workload | None) -> Changes:
    no_marker: Json = {"metadata": {"annotations": {SUSPENDED_ANNOTATION: None}}}
    changes: Changes = []
    if workload and (is_marked(workload) or not workload.spec.active):
        changes.append((workload, no_marker | _spec(active=True)))
    if job and not _is_queued(job, workload) and job.is_suspended():
        changes.append((job, no_marker | nested(job.SUSPEND, False)))
    elif job and is_marked(job):
        changes.append((job, no_marker.copy()))
    return changes


def _is_queued(job: QueuedJob, workload: Workload | None) -> bool:
    """If so, only its admission may start it."""
    return workload is not None or (QUEUE_LABEL in job.metadata.labels and job.needs_quota())


async def _find(client: KubeClient, kind: str, namespace: str, name: str) -> QueuedJob | Workload:
    word = kind.lower().partition(".")[0].removesuffix("s")
    if word and word not in _SHAPES:
        raise MoorageError(f"cannot suspend or resume a {kind}; the kinds are {', '.join(_SHAPES)}")
    shapes = [_SHAPES[word]] if word else list(_SHAPES.values())
    found: list[QueuedJob | Workload] = []
    refusals = []
    for shape in shapes:
        try:
            found += filter(None, [await _get(client, shape, namespace, name)])
        except ForbiddenError as error:  # RBAC refuses even a kind that the cluster does not serve.
            refusals.append(error)
    if len(refusals) == len(shapes):
        raise refusals[0]
    if not found:
        what = word or "job or workload"
        raise MoorageError(f"there is no {what} named {name} in namespace {namespace}")
    if len(found) > 1:
        choices = " or ".join(f"{_kind(item).lower()}/{name}" for item in found)
        raise MoorageError(f"{name} is ambiguous; write {choices}")
    return found[0]


async def _pair(
    client: KubeClient, named: QueuedJob | Workload
) -> tuple[QueuedJob | None, Workload | None]:
    meta, owner = named.metadata, built_in_owner(named.metadata)
    if isinstance(named, Workload):
        job = await _get(client, owner[0], meta.namespace, owner[1].name) if owner else None
        return job if isinstance(job, QueuedJob) else None, named
    if owner:
        whole = f"{owner[1].kind.lower()}/{owner[1].name}"
        raise MoorageError(f"{named.KIND} {meta.name} is part of {whole}; name that instead")
    try:
        workloads = (await client.get(WORKLOADS.path(meta.namespace), _Workloads)).items
    except NotFoundError:
        workloads = []
    owned = (w for w in workloads if any(o.uid == meta.uid for o in w.metadata.owner_references))
    return named, next(owned, None)


async def _get(
    client: KubeClient, shape: Shape, namespace: str, name: str
) -> QueuedJob | Workload | None:
    try:
        return await client.get(_api(shape).path(quote(namespace, ""), quote(name, "")), shape)
    except NotFoundError:
        return None


def _api(shape: Shape) -> Kind:
    return shape.API if issubclass(shape, QueuedJob) else WORKLOADS


def _kind(item: QueuedJob | Workload) -> str:
    return item.KIND if isinstance(item, QueuedJob) else "Workload"


def _spec(**fields: bool) -> Json:
    return {"spec": fields}
