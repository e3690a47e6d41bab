"""Gathers the history from the core and the API server, and writes its three files."""

import shlex
import sys
import time
from pathlib import Path

import msgspec

from moorage_api.errors import MoorageError
from moorage_api.query_client import QueryClient
from moorage_api.v1.usage_pb2 import JobRun
from moorage_cli.report import write_report
from moorage_cli.simulate.trace import GPU
from moorage_cli.usage import config_file, trace
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.objects import NODES, Node
from moorage_shim.kube.watch import pages
from moorage_shim.record.layout import DAY
from moorage_shim.record.store import Store
from moorage_shim.translate.maintenance import MAINTENANCE

FILES = ("nodes.csv", "pods.csv", "config.yaml")


async def export(
    core: QueryClient,
    client: KubeClient,
    store: Store,
    out: Path,
    *,
    since: float,
    partition: str,
) -> str:
    """Returns what it wrote, in words. The core is asked first, so no job falls between the two."""
    unstored, now = await core.job_runs(partition), time.time()
    nodes = await core.nodes(partition)
    finished, used = await _stored(store, since)
    runs = trace.chosen([*unstored.jobs, *finished], since)
    if objects := await config_file.kueue_objects(client):
        objects.insert(0, config_file.configuration(unstored.settings))
    described, annotated = {}, {}
    async for page in pages(client, NODES.path(), {}):
        for item in page.items or ():
            node = msgspec.json.decode(item, type=Node)
            described[node.metadata.name] = node
            if MAINTENANCE in node.metadata.annotations:
                annotated[node.metadata.name] = trace.windows_set_at(bytes(item))
    offered = {name for node in nodes for name in node.capacity}
    asked = {name for run in runs for pods in run.pod_sets for name in pods.requests}
    for name in sorted(asked - offered):
        print(f"warning: no node has {name!r} now, so it is left out", file=sys.stderr)
    texts = (
        trace.nodes_file(nodes, described, trace.first_seen(nodes, described, used), annotated),
        trace.pods_file(runs, since, now, offered),
        config_file.text_of(unstored.queue_file, objects),
    )
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MoorageError(f"cannot make the folder {out}: {error.strerror}") from None
    for name, text in zip(FILES, texts, strict=True):
        write_report(out / name, text)
    ended = sum(bool(run.ended) for run in runs)
    has_shares = any(pods.requests.get(GPU, 0) % 1 for run in runs for pods in run.pod_sets)
    replay = ["simulate", *["--share-gpus"] * has_shares]
    for option, name in zip(("--nodes", "--pods", "--config"), FILES, strict=True):
        replay += [option, str(out / name)]
    return (
        f"Saved {len(nodes):,} nodes and {len(runs):,} jobs, of which {ended:,} have ended. "
        f"To replay them:\nmoorage {shlex.join(replay)}"
    )


async def _stored(store: Store, since: float) -> tuple[list[JobRun], dict[str, int]]:
    """The jobs that have ended since then, and the first of those days on which each type ran."""
    jobs: list[JobRun] = []
    used: dict[str, int] = {}
    if (stored := await store.head()) is not None:
        async for runs in store.jobs(stored.head):
            jobs += runs.jobs
            if any(run.ended < since for run in runs.jobs):
                break
        async for day in store.days(stored.head):
            if day.day < since // DAY:
                break
            used |= {row.instance_type: day.day for row, _ in day.rows()}
    return jobs, used
