"""Takes an admission's additions out of the jobs that a larger job has made.

JobSet keeps its suspended Jobs, and on resuming merges its template into theirs. A selector of the
last flavor would stay beside that of the next, and no node would match both.
"""

from contextlib import suppress

import msgspec

from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import InvalidError
from moorage_shim.kube.watch import pages
from moorage_shim.workloads import job_control, templates, writes
from moorage_shim.workloads.api.workload import Workload
from moorage_shim.workloads.kinds.base import QueuedJob


async def restore(client: KubeClient, job: QueuedJob, workload: Workload) -> bool:
    """Call it while the job's own templates still show the additions. False: ask again later."""
    if not (children := job.children()):
        return True
    kind, parts, done = children.kind, {part.name: part for part in job.parts()}, True
    listing = pages(
        client, kind.API.path(job.metadata.namespace), {"labelSelector": children.label}
    )
    for text in [item async for page in listing for item in page.items or ()]:
        child = msgspec.json.decode(text, type=kind)
        part = parts.get(job.part_of(child.metadata))
        if not part or child.outcome():
            continue
        [own] = child.parts()
        if template := templates.without_additions(own.template, part, workload):
            if child.is_suspended():
                # One that cannot be edited is no reason to keep the quota from others.
                with suppress(InvalidError):
                    await _edit(client, child, {own.pointer: template})
            else:
                done = False
    return done


async def _edit(client: KubeClient, child: QueuedJob, values: dict[str, object]) -> None:
    if reset := job_control.reset_status(child):
        child = msgspec.json.decode(await reset.send(client), type=type(child))
    await writes.put_at(child.API, child.metadata, values).send(client)
