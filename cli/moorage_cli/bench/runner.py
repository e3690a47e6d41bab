"""Starts a target, plays a scenario against it, and checks what it did."""

from __future__ import annotations

import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from moorage_api.tls import TlsFiles
from moorage_cli.bench.cluster_driver import drive_cluster
from moorage_cli.bench.core_driver import drive_core
from moorage_cli.bench.driver import Driver, check_alive
from moorage_cli.bench.ledger import Ledger
from moorage_cli.bench.results import Result, summarise
from moorage_cli.bench.scenarios import SCENARIOS
from moorage_cli.bench.si_driver import drive_si
from moorage_cli.bench.usage import cpu_seconds, memory_mib
from moorage_cli.bench.workload import Options, make_nodes, queue_file
from moorage_cli.cluster.programs import ANY_PORTS, Program

GRPC_TARGETS = ("core", "si")
CLUSTER_TARGETS = ("pair", "kube-scheduler", "limit")

Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Remote:
    """A core that is already running. Its `pid`, if it is on this machine, gives CPU and memory."""

    address: str
    tls: TlsFiles | None = None
    pid: int | None = None


async def run_once(
    scenario: str, target: str, options: Options, progress: Progress, remote: Remote | None = None
) -> Result:
    ledger = Ledger(make_nodes(options), options.patience)
    async with _open(target, ledger, options, remote) as driver, anyio.create_task_group() as tasks:
        tasks.start_soon(_show_progress, ledger, progress)
        before = cpu_seconds(driver.pid) or 0
        outcome = await SCENARIOS[scenario].play(driver, options)
        after, peak = cpu_seconds(driver.pid), memory_mib(driver.pid)
        await anyio.sleep(0.2)  # A placement too many would come now.
        tasks.cancel_scope.cancel()
    ledger.check()
    figures, curves = summarise(outcome)
    figures |= {"cpu_seconds": None if after is None else after - before, "peak_mib": peak}
    return Result(scenario, target, options, figures, curves)


async def at_load(
    load: float, target: str, options: Options, progress: Progress, remote: Remote | None
) -> Options:
    """Options with the arrival rate set to a share of the top rate, which a burst measures.

    The pair is held to the API server's limit, and any other target to its own top rate.
    """
    yardstick = "limit" if target == "pair" else target
    top = (await run_once("burst", yardstick, options, progress, remote)).figures["pods_per_s"]
    return replace(options, rate=load * (top or 1))


async def _show_progress(ledger: Ledger, progress: Progress) -> None:
    while True:
        progress(len(ledger.placed_at), len(ledger.pods))
        await anyio.sleep(0.5)


@asynccontextmanager
async def _open(
    target: str, ledger: Ledger, options: Options, remote: Remote | None
) -> AsyncIterator[Driver]:
    async with AsyncExitStack() as stack:
        if target in CLUSTER_TARGETS:
            yield await stack.enter_async_context(drive_cluster(target, ledger, options))
            return
        core = remote or stack.enter_context(_own_core(options))
        drive = drive_si if target == "si" else drive_core
        yield await stack.enter_async_context(
            drive(core.address, core.tls, ledger, options, core.pid)
        )


@contextmanager
def _own_core(options: Options) -> Iterator[Remote]:
    with tempfile.TemporaryDirectory(prefix="moorage-bench-") as folder:
        config = Path(folder, "queues.yaml")
        config.write_text(queue_file(options))
        core = Program("core", "--config", config, *ANY_PORTS, log=Path(folder, "core.log"))
        try:
            yield Remote(core.wait_until_ready().grpc_address, pid=core.pid)
        except Exception:
            check_alive(core)  # Its last words say more than the broken stream does.
            raise
        finally:
            core.kill()
