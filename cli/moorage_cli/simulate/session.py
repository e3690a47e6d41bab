"""One replay from its inputs, with progress on a terminal."""

from dataclasses import dataclass

from rich.console import Console
from rich.progress import Progress

from moorage_cli.simulate import configs, jobs
from moorage_cli.simulate.replay import TRACE_EPOCH, Outcome, Replay
from moorage_cli.simulate.trace import TraceNode, TracePod
from moorage_core.config import Config


@dataclass(frozen=True, slots=True)
class Inputs:
    nodes: list[TraceNode]
    pods: list[TracePod]


def simulate(inputs: Inputs, config: Config | None, policy: str | None) -> Outcome:
    partition = configs.for_replay(config or configs.one_queue(), policy)
    replay = Replay(partition, TRACE_EPOCH)
    for node in inputs.nodes:
        replay.send(jobs.add_node(node))
    fallback = configs.fallback_queue(partition)
    replay.expect(jobs.pods_of(inputs.pods, replay.now, fallback, one_queue=config is None))
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Replaying", total=len(inputs.pods))
        return replay.run(lambda: progress.advance(task))
