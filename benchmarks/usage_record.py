"""The size of a year's usage record, written to a real API server by the shim's own code.

    python benchmarks/usage_record.py

Every user runs on every day, in three combinations of instance type and flavor. The amounts are
random, which packs worst. One real engine, with all the nodes full, makes the totals.
"""

import argparse
import asyncio
import json
import random
import subprocess
import time
from statistics import median

from moorage_api.v1 import usage_pb2 as pb
from moorage_cli.cluster.control_plane import ControlPlane
from moorage_cli.cluster.process import MOORAGE
from moorage_core.config import default_config
from moorage_core.engine import INSTANCE_TYPE_LABEL, Engine
from moorage_core.engine import commands as cmd
from moorage_core.model import ShapeSpec, amounts_of
from moorage_core.model.decisions import UsageReported
from moorage_shim.kube.client import KubeClient
from moorage_shim.record.keeper import BYTES_PER_SECOND, PAUSE_SECONDS
from moorage_shim.record.layout import DAY, Head
from moorage_shim.record.store import Store, Stored

GPU = "nvidia.com/gpu"
TYPES = ("p5.48xlarge", "p4d.24xlarge", "g6e.48xlarge")
TEAMS = 100
MAX_OBJECT, MAX_TOTAL = 512 * 2**10, 50 * 2**20


def full_engine(nodes: int, users: int, now: float) -> Engine:
    """Each GPU has a pod of its own."""
    engine = Engine(default_config())
    engine.apply(cmd.UpdateUsage(pb.UsageUpdate(stored=pb.UsageTotals(until=now))), now)
    for user in range(users):
        tags = {"namespace": f"team-{user % TEAMS}"}
        engine.apply(cmd.AddApplication(f"a{user}", "", f"user-{user}@example.com", tags=tags), now)
    shape = ShapeSpec(amounts_of({"cpu": 11_000, "memory": 100 * 2**30, GPU: 1, "pods": 1}))
    capacity = {name: 8 * amount for name, amount in shape.requests}
    for node in range(nodes):
        labels = {INSTANCE_TYPE_LABEL: TYPES[node * len(TYPES) // nodes]}
        engine.apply(cmd.AddNode(f"n{node}", dict(capacity), labels=labels), now)
        for pod in range(8 * node, 8 * node + 8):
            engine.apply(cmd.PutAsk(f"p{pod}", f"a{pod % users}", shape, node=f"n{node}"), now)
    engine.drain()
    return engine


def next_report(engine: Engine, until: float) -> tuple[pb.UsageReport, float]:
    """And the core's seconds for making it and then taking its totals."""
    began = time.process_time()
    engine.apply(cmd.UpdateUsage(pb.UsageUpdate(report_until=until)), until)
    [report] = [each.message for each in engine.drain() if isinstance(each, UsageReported)]
    engine.apply(cmd.UpdateUsage(pb.UsageUpdate(stored=report.totals)), until)
    return report, time.process_time() - began


def job(rng: random.Random, row: pb.UsageRow, ended: float) -> pb.JobRun:
    runtime, name = rng.expovariate(1 / 3600), f"{row.queue[5:]}/train-{rng.randbytes(4).hex()}"
    run = pb.JobRun(name=name, queue=row.queue, user=row.user, runtime=runtime, ended=ended)
    run.started, run.created = ended - runtime, ended - runtime - rng.expovariate(1 / 600)
    gpus = rng.choice((1, 2, 4, 8))
    requests = {GPU: gpus, "cpu": 11_000 * gpus, "memory": gpus * 100 * 2**30}
    run.pod_sets.add(count=rng.choice((1, 1, 2, 4, 16)), requests=requests)
    return run


async def measure(plane: ControlPlane, options: argparse.Namespace) -> dict[str, object]:
    rng, first = random.Random(1), (time.time() // DAY - options.days + 1) * DAY
    engine, core, shim = full_engine(options.nodes, options.users, first), [], []
    async with KubeClient.from_kubeconfig(plane.kubeconfig) as client, plane.api() as api:
        store, written, jobs = Store(client, "default", "moorage-usage"), 0.0, 0
        for day in range(options.days):
            report, seconds = next_report(engine, first + (day + 1) * DAY)
            core.append(seconds)
            for row in report.rows:
                row.gpu_seconds *= rng.uniform(0, 2)
                row.core_seconds *= rng.uniform(0, 2)
                row.gib_seconds *= rng.uniform(0, 2)
                written += row.gpu_seconds
            rows = list(report.rows)
            # Only the last weeks' jobs can stay, so the earlier ones are not written.
            for _ in range(options.jobs // 500 if day >= options.days - 21 else 1):
                ended = report.since + rng.uniform(0, DAY)
                report.jobs.extend(job(rng, rng.choice(rows), ended) for _ in range(500))
                stored = await store.head() or Stored(Head(), pb.UsageTotals())
                began = time.process_time()
                await store.add(stored, report)
                shim.append(time.process_time() - began)
                report.ClearField("rows")
                report.ClearField("jobs")
        last = await store.head()
        assert last is not None
        async for runs in store.jobs(last.head):
            jobs += len(runs.jobs)
        sizes = [len(json.dumps(each)) for each in await api.list_all("ConfigMap", "default")]
    command = [*MOORAGE, "usage", "--kubeconfig", str(plane.kubeconfig), "--json", "--by", "day"]
    began = time.perf_counter()
    printed = subprocess.check_output([*command, "--since", f"{options.days}d"])
    read, reading = json.loads(printed)["rows"], time.perf_counter() - began
    assert len(read) == options.days, f"only {len(read)} days were kept"
    assert abs(sum(row["gpu_hours"] for row in read) * 3600 / written - 1) < 1e-6
    assert max(sizes) <= MAX_OBJECT and sum(sizes) <= MAX_TOTAL, (max(sizes), sum(sizes))
    return {
        "rows a day": len(rows),
        "days kept": len(read),
        "jobs kept": jobs,
        "pages of days used": last.head.days.page + 1,
        "objects": len(sizes),
        "largest object, KiB": round(max(sizes) / 2**10),
        "all objects, MiB": round(sum(sizes) / 2**20, 1),
        "seconds between writes": round(max(PAUSE_SECONDS, last.size / BYTES_PER_SECOND)),
        "core's CPU for a write, ms": round(1000 * median(core)),
        "shim's CPU for a write, ms": round(1000 * median(shim)),
        "seconds to read all days": round(reading, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="of 8 GPUs")
    parser.add_argument("--users", type=int, default=1000)
    parser.add_argument("--days", type=int, default=366)
    parser.add_argument("--jobs", type=int, default=10_000, help="that end each day")
    with ControlPlane() as plane:
        print(json.dumps(asyncio.run(measure(plane, parser.parse_args())), indent=2))


if __name__ == "__main__":
    main()
