"""One replay from its inputs, with progress on a terminal."""

from dataclasses import dataclass

from rich.console import Console
from rich.progress import Progress

from moorage_cli.simulate import configs, jobs
from moorage_cli.simulate.cluster import Cluster
from moorage_cli.simulate.replay import TRACE_EPOCH, Outcome, Replay
from moorage_cli.simulate.snapshot_file import Snapshot
from moorage_cli.simulate.trace import TraceNode, TracePod
from moorage_core.config import Config, parse_config


@dataclass(frozen=True, slots=True)
class Inputs:
    nodes: list[TraceNode]
    pods: list[TracePod]
    snapshot: Snapshot | None = None
    assumed_runtime: float | None = None  # for a snapshot's pods that declare no limit


def simulate(inputs: Inputs, config: Config | None, policy: str | None) -> Outcome:
    snapshot = inputs.snapshot
    if config is None and snapshot is not None:
        config = parse_config(snapshot.queue_file, source="the snapshot's queue file")
    partition = configs.for_replay(
        config or configs.one_queue(), policy, open_acl=bool(inputs.pods)
    )
    replay = Replay(partition, snapshot.taken if snapshot else TRACE_EPOCH)
    cluster = Cluster(replay, inputs.assumed_runtime)
    if snapshot is not None:
        cluster.load(snapshot)
    for node in inputs.nodes:
        replay.send(jobs.add_node(node, count_pods=snapshot is not None))
    fallback = configs.fallback_queue(partition)
    replay.expect(jobs.pods_of(inputs.pods, replay.now, fallback, one_queue=config is None))
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Replaying", total=replay.pods_known)
        outcome = replay.run(lambda: progress.advance(task))
    outcome.never_ran.update(cluster.never_admitted())
    return outcome
