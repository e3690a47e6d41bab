"""Takes a snapshot by standing in for the core while a shim in shadow mode connects."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Sequence

import anyio
import grpc
import typer.main

from moorage_api.errors import MoorageError
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_api.v1 import scheduler_pb2_grpc as services
from moorage_cli.commands import shim as shim_command
from moorage_cli.simulate.snapshot_file import Snapshot


class _Recorder(services.SchedulerServicer):
    def __init__(self) -> None:
        self.snapshot: Snapshot | None = None
        self.done = anyio.Event()

    async def Connect(
        self, batches: AsyncIterator[pb.CommandBatch], _context: object
    ) -> AsyncIterator[pb.DecisionBatch]:
        commands: list[pb.Command] = []
        queue_file = ""
        async for batch in batches:
            for command in batch.commands:
                kind = command.WhichOneof("kind")
                if kind == "set_config":
                    queue_file = command.set_config.text
                elif kind == "snapshot_complete":
                    self.snapshot = Snapshot(time.time(), queue_file, commands.copy())
                    self.done.set()
                elif kind != "set_scheduling":
                    commands.append(command)
            yield pb.DecisionBatch(applied=batch.sequence)

    async def ValidateConfig(  # type: ignore[override]
        self, _request: pb.ValidateConfigRequest, context: grpc.aio.ServicerContext[object, object]
    ) -> None:
        await context.abort(grpc.StatusCode.UNIMPLEMENTED, "this only records a snapshot")


async def record(shim_arguments: Sequence[str]) -> Snapshot:
    _check(shim_arguments)
    # These are meant for the real core. With them the shim would never reach the recorder.
    env = {name: v for name, v in os.environ.items() if not name.startswith("MOORAGE_TLS_")}
    recorder = _Recorder()
    server = grpc.aio.server(options=[("grpc.max_receive_message_length", -1)])
    services.add_SchedulerServicer_to_server(recorder, server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    command = [sys.executable, "-m", "moorage_cli", "shim", "--shadow", "--core", address]
    try:
        with tempfile.TemporaryFile() as log:
            shim = await anyio.open_process(
                [*command, *shim_arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=env,
            )
            async with shim:
                await _until_done_or_dead(recorder, shim)
            log.seek(0)
            last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    finally:
        await server.stop(None)
    if recorder.snapshot is None:
        raise MoorageError(_cause(last_line))
    return recorder.snapshot


def _check(shim_arguments: Sequence[str]) -> None:
    """A wrong option is a usage error here, where the user can see it."""
    for argument in shim_arguments:
        if (option := argument.partition("=")[0]) == "--core" or option.startswith("--tls-"):
            raise MoorageError(f"{option} does not apply: a snapshot is read from the API server")
    typer.main.get_command(shim_command.app).make_context("moorage shim", list(shim_arguments))


async def _until_done_or_dead(recorder: _Recorder, shim: anyio.abc.Process) -> None:
    async def stop_when_done() -> None:
        await recorder.done.wait()
        shim.terminate()

    async with anyio.create_task_group() as group:
        group.start_soon(stop_when_done)
        await shim.wait()
        group.cancel_scope.cancel()


def _cause(line: str) -> str:
    try:
        return str(json.loads(line)["event"])
    except (ValueError, TypeError, KeyError):
        return line.removeprefix("moorage: ").removeprefix("error: ") or "the shim ended early"
