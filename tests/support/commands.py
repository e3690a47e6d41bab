"""Running the `moorage` command as a user does."""

import asyncio
import os
import subprocess

from moorage_cli.cluster.process import MOORAGE
from moorage_cli.cluster.programs import ANY_PORTS, Program


def run_moorage(*args, env=None, input=None):
    """Run a command to its end, and return its CompletedProcess with text output."""
    return subprocess.run(
        [*MOORAGE, *map(str, args)],
        capture_output=True,
        text=True,
        input=input or "",
        env={**os.environ, **(env or {})},
        timeout=240,
    )


class Programs:
    """Starts Moorage's servers for one test. Later arguments override the default ones."""

    def __init__(self, directory, kubeconfig):
        self._directory = directory
        self._kubeconfig = kubeconfig
        self.started = []

    async def start(self, command, *args, env=None, wait=True):
        log = self._directory / f"{len(self.started)}-{command}.log"
        program = Program(command, *map(str, args), log=log, env=env)
        self.started.append(program)
        if wait:
            await asyncio.to_thread(program.wait_until_ready)
        return program

    async def core(self, *args, **options):
        return await self.start("core", *ANY_PORTS, *args, **options)

    async def shim(self, core, *args, **options):
        """`core` is a started core or an address."""
        address = getattr(core, "grpc_address", core)
        defaults = ("--core", address, "--kubeconfig", self._kubeconfig())
        return await self.start("shim", *defaults, *args, **options)

    async def pair(self, *args, queues=None, **options):
        """`queues` is the text of a queue file."""
        defaults = [*ANY_PORTS, "--kubeconfig", self._kubeconfig()]
        if queues is not None:
            config = self._directory / "queues.yaml"
            config.write_text(queues)
            defaults += ["--config", config]
        return await self.start("run", *defaults, *args, **options)

    def close(self):
        for program in reversed(self.started):
            program.kill()
            # pytest shows this only when the test has failed.
            print(f"--- {program.name} ---\n{program.output()[-8000:]}")
