"""One replay from its inputs, with progress on a terminal."""

from dataclasses import dataclass
from functools import partial

from rich.console import Console
from rich.progress import Progress

from moorage_api.errors import MoorageError
from moorage_api.v1.workloads_pb2 import WorkloadCommand
from moorage_cli.simulate import cluster_queues, configs, gpus, jobs, topology
from moorage_cli.simulate.cluster import Cluster
from moorage_cli.simulate.kueue_objects import KueueFile
from moorage_cli.simulate.replay import TRACE_EPOCH, Outcome, Replay
from moorage_cli.simulate.snapshot_file import Snapshot
from moorage_cli.simulate.trace import TraceNode, TracePod
from moorage_cli.simulate.workloads import Workloads
from moorage_core.config import Config, parse_config
from moorage_core.engine.commands import UpdateNode
from moorage_core.model.node import Window
from moorage_shim.workloads.view import View

_DATES_FROM = 1e9
"""Later times are since the epoch, and stay as they are so that budgets keep their calendar."""


@dataclass(frozen=True, slots=True)
class Inputs:
    nodes: list[TraceNode]
    pods: list[TracePod]
    snapshot: Snapshot | None = None
    assumed_runtime: float | None = None  # for a snapshot's pods that declare no limit
    share_gpus: bool = False


def simulate(inputs: Inputs, queues: Config | View | None, policy: str | None) -> Outcome:
    snapshot = inputs.snapshot
    config, view = (None, queues) if isinstance(queues, View) else (queues, None)
    own_file = view.queue_file if isinstance(view, KueueFile) else None
    config = config or own_file
    if config is None and snapshot is not None:
        config = parse_config(snapshot.queue_file, source="the snapshot's queue file")
    partition = configs.for_replay(
        config or configs.one_queue(), policy, open_acl=bool(inputs.pods)
    )
    first = min((pod.created for pod in inputs.pods), default=0)
    replay = Replay(
        partition, snapshot.taken if snapshot else 0.0 if first > _DATES_FROM else TRACE_EPOCH
    )
    workloads = Workloads(replay, policy)
    cluster = Cluster(replay, workloads, inputs.assumed_runtime)
    if snapshot is not None:
        cluster.load(snapshot)
    if (tree := topology.topology_of(inputs.nodes, inputs.pods)) is not None:
        workloads.send(WorkloadCommand(put_topology=tree))
    if view is not None:
        if snapshot is None and (tree or not any(node.labels for node in inputs.nodes)):
            view = cluster_queues.on_topology(view, tree.name if tree else "")
        view = cluster_queues.with_topologies(view, workloads.topologies.values())
        for command in cluster_queues.commands(view, list(workloads.flavors)):
            workloads.send(command)
    if isinstance(view, KueueFile) and view.settings:
        workloads.configure(view.settings)
    if snapshot is not None:
        cluster.start()
    max_pods = jobs.KUBELET_MAX_PODS if snapshot else jobs.ANY_NUMBER_OF_PODS if view else 0
    if inputs.share_gpus:
        replay.send(gpus.device_class())
    for node in inputs.nodes:
        if node.joins > first:
            replay.at(replay.now + node.joins, partial(_add_node, replay, node, max_pods))
        else:
            _add_node(replay, node, max_pods)
        if node.windows:
            when = replay.now + max(node.windows_set, node.joins, first)
            update = UpdateNode(node.name, windows=_moved(node, replay))
            replay.at(when, partial(replay.send, update))
    plain, queued = (inputs.pods, []) if view is None else ([], inputs.pods)
    if view is not None and own_file is not None:
        queued = [pod for pod in inputs.pods if cluster_queues.names_a_queue(pod, view)]
        plain = [pod for pod in inputs.pods if not cluster_queues.names_a_queue(pod, view)]
    fallback = configs.fallback_queue(partition)
    replay.expect(jobs.pods_of(plain, replay.now, fallback, one_queue=config is None))
    if view is not None and queued:
        if not view.cluster_queues:
            raise MoorageError("--config holds Kueue's objects, but no ClusterQueue for the trace")
        view = cluster_queues.with_flavors(view, workloads.flavors)
        workloads.expect(cluster_queues.submissions(queued, replay.now, view))
    total = replay.pods_known + len(queued)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Replaying", total=total)
        outcome = replay.run(lambda: progress.advance(task))
    outcome.never_ran.update(workloads.never_admitted())
    outcome.domains = topology.domains_of(inputs.nodes, inputs.pods)
    return outcome


def _moved(node: TraceNode, replay: Replay) -> tuple[Window, ...]:
    """Its windows by the replay's clock, before that has begun to run."""
    return tuple(Window(replay.now + start, replay.now + end) for start, end in node.windows)


def _add_node(replay: Replay, node: TraceNode, max_pods: int) -> None:
    replay.send(jobs.add_node(node, max_pods))
    if node.shared_gpus:
        replay.send(gpus.devices_of(node))
