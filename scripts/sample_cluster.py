"""A real core with a generated GPU cluster and its jobs, for pictures and timings of the page."""

import asyncio
import logging
import random
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

import structlog

from moorage_api.client import Session, connect
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_api.v1.topology_pb2 import Topology, TopologyRequest
from moorage_api.v1.workloads_pb2 import WorkloadCommand
from moorage_core.engine import INSTANCE_TYPE_LABEL, Engine
from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec, Labels, Outcome, ShapeSpec, amounts_of
from moorage_core.model.node import Window
from moorage_core.server.core import Core, Settings, serve

GPU, GIB, HOUR = "nvidia.com/gpu", 1 << 30, 3600
BLOCK, RACK = "example.com/block", "example.com/rack"
NODES_IN_RACK, RACKS_IN_BLOCK = 16, 8
MODELS = {"p5.48xlarge": "NVIDIA-H100-80GB-HBM3", "p4d.24xlarge": "NVIDIA-A100-SXM4-40GB"}
QUEUES = """
partitions:
- name: default
  preemption: {{enabled: false}}
  queues:
  - name: root
    submitacl: "*"
    queues:
    - name: research
      resources: {{guaranteed: {{nvidia.com/gpu: {0[60]}}}}}
      queues:
      - {{name: language, resources: {{guaranteed: {{nvidia.com/gpu: {0[40]}}}}}}}
      - name: vision
        properties: {{moorage.io/budget-gpu-hours: "{1}", moorage.io/budget-period: week}}
        resources: {{guaranteed: {{nvidia.com/gpu: {0[12]}}}, max: {{nvidia.com/gpu: {0[25]}}}}}
      - {{name: robotics, resources: {{guaranteed: {{nvidia.com/gpu: {0[8]}}}}}}}
    - name: product
      resources: {{guaranteed: {{nvidia.com/gpu: {0[25]}}}, max: {{nvidia.com/gpu: {0[30]}}}}}
      queues:
      - {{name: ranking, resources: {{guaranteed: {{nvidia.com/gpu: {0[15]}}}}}}}
      - {{name: speech, resources: {{guaranteed: {{nvidia.com/gpu: {0[6]}}}}}}}
    - {{name: etl}}
"""


class Job(NamedTuple):
    queue: str
    kind: str
    name: str
    pods: int
    gpus: int  # of each pod
    hours: int  # the longest limit that it may declare


RUNNING = [
    Job("research.language", "JobSet", "pretrain", 48, 8, 6),
    Job("research.language", "RayJob", "rlhf", 16, 8, 5),
    Job("research.vision", "PyTorchJob", "segment", 24, 4, 8),
    Job("research.vision", "Job", "diffusion", 8, 8, 10),
    Job("product.ranking", "Job", "sweep", 30, 2, 3),
    Job("product.ranking", "Deployment", "ranker", 20, 1, 0),
    Job("research.robotics", "Job", "rollouts", 45, 1, 2),
    Job("product.speech", "Job", "transcribe", 40, 1, 4),
    Job("etl", "Job", "ingest", 30, 0, 2),
]
WAITING = [
    Job("research.language", "JobSet", "pretrain-70b", 192, 8, 12),
    Job("research.vision", "PyTorchJob", "video", 64, 8, 6),
    Job("research.language", "RayJob", "distil", 96, 8, 4),
    Job("research.robotics", "Job", "sim2real", 80, 8, 5),
]
SMALL = [job._replace(pods=2) for job in RUNNING if job.hours]


@asynccontextmanager
async def sample_cluster(blocks: int, jobs: int = 0, pause: float = 0) -> AsyncIterator[Core]:
    """Each block has 128 nodes. Small jobs make up the number, and `pause` follows each round."""
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    gpus = blocks * RACKS_IN_BLOCK * NODES_IN_RACK * 7
    with tempfile.NamedTemporaryFile("w") as config:
        config.write(QUEUES.format([gpus * percent // 100 for percent in range(101)], 2 * gpus))
        config.flush()
        async with (
            serve(Settings(config=Path(config.name))) as core,
            connect(core.grpc_address, "sample") as session,
        ):
            await session.send([pb.Command(snapshot_complete=pb.SnapshotComplete())])
            await session.receive()
            reader = asyncio.create_task(_discard_decisions(session))
            _add_nodes(core, blocks)
            await _add_jobs(core, blocks, jobs, pause)
            yield core
            reader.cancel()


async def _discard_decisions(session: Session) -> None:
    while True:
        await session.receive()


def _add_nodes(core: Core, blocks: int) -> None:
    topology = Topology(name="network", levels=[BLOCK, RACK])
    core.loop.apply(cmd.WorkloadCommand(WorkloadCommand(put_topology=topology)))
    start = (time.time() // HOUR + 5) * HOUR
    for number in range(blocks * RACKS_IN_BLOCK * NODES_IN_RACK):
        block, rack = divmod(number // NODES_IN_RACK, RACKS_IN_BLOCK)
        gpus = 8 * (rack < RACKS_IN_BLOCK - 1)
        kind = list(MODELS)[block % 4 == 3] if gpus else "m7i.16xlarge"
        capacity = {"cpu": 64_000 + 4_000 * gpus, "memory": (256 + 96 * gpus) * GIB, GPU: gpus}
        labels = {INSTANCE_TYPE_LABEL: kind, BLOCK: f"block-{block + 1}", RACK: f"rack-{rack + 1}"}
        labels[f"{GPU}.product"] = MODELS.get(kind, "")
        core.loop.apply(
            cmd.AddNode(
                f"{'gpu' if gpus else 'cpu'}-{number:04}",
                {**capacity, "pods": 110},
                labels=labels,
                unschedulable=number % 331 == 277,
                windows=(Window(start, start + 2 * HOUR),) if (block, rack) == (1, 6) else (),
            )
        )


async def _add_jobs(core: Core, blocks: int, jobs: int, pause: float) -> None:
    chance, rounds = random.Random(1), round(blocks * 0.95) if not jobs else blocks // 2
    plan = [*RUNNING * rounds, *WAITING]
    plan += chance.choices(SMALL, k=max(jobs - len(plan), 0))
    now = time.time()
    for number, job in enumerate(plan):
        # The first ones are submitted and placed in the past.
        age = 3 * HOUR * max(1 - number / (rounds * len(RUNNING)), 0)
        app = _submit(core.engine, job, number, now - age, chance)
        while age and core.engine.run(now - age, 1000):
            pass
        if number % 23 == 16:
            core.loop.apply(cmd.RemoveApplication(app, chance.choice(list(Outcome)[1:4])))
        if number % len(RUNNING) == 0:
            await asyncio.sleep(pause)
    while core.engine.run(time.time(), 1000):
        core.loop.flush()
        await asyncio.sleep(0)
    core.loop.flush()


def _submit(engine: Engine, job: Job, number: int, created: float, chance: random.Random) -> str:
    team, name = job.queue.rpartition(".")[2], f"{job.name}-{number}"
    app, user = f"{job.kind.lower()}/{team}/{name}", chance.choice(("ada", "lin", "noor", "tomas"))
    near = TopologyRequest(preferred=RACK) if job.gpus == 8 else None
    limit = job.hours and time.time() - created + job.hours * chance.randrange(20, 61) * 60
    engine.apply(
        cmd.AddApplication(
            app,
            f"root.{job.queue}",
            user,
            created=created,
            gang=GangSpec(min_members=job.pods, topology=near) if job.hours else None,
            kind=job.kind,
            name=f"{team}/{name}",
            max_runtime=limit,
        ),
        created,
    )
    cores = job.gpus * (16 if job.name == "rollouts" else 10) or 24
    requests = {"cpu": cores * 1000, "memory": cores * 8 * GIB, GPU: job.gpus, "pods": 1}
    shape, labels = ShapeSpec(amounts_of(requests)), Labels.of(team, {})
    for pod in range(job.pods):
        ask = cmd.PutAsk(f"{app}-{pod}", app, shape, name=f"{name}-{pod}", labels=labels)
        engine.apply(ask, created)
    return app
