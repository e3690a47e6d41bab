"""A core and its shim, and what the fault run does to them."""

import asyncio
import contextlib
import signal

LEASE_SECONDS = 3


class Wire:
    """A TCP relay to a core, whose connections can be cut."""

    def __init__(self, target):
        self._target = target.split(":")
        self._writers = set()

    async def open(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()

    def close(self):
        self._server.close()
        self.cut()

    async def _relay(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection(*self._target)
            await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader, writer):
        self._writers.add(writer)
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
        self._writers.discard(writer)


class Replica:
    def __init__(self, moorage, config, kubeconfig):
        self._moorage, self._config, self._kubeconfig = moorage, config, kubeconfig

    async def start(self):
        self.core = await self._moorage.core("--config", self._config)
        self.wire = Wire(self.core.grpc_address)
        await self.wire.open()
        await self._start_shim()
        return self

    @property
    def leads(self):
        return len(self.shim.events("leading")) > len(self.shim.events("no longer leading"))

    def check_alive(self):
        for program in (self.core, self.shim):
            assert program.running, program.output()[-4000:]

    async def kill_core(self):
        ports = "--listen", self.core.grpc_address, "--http", self.core.http_address
        self.core.kill()
        self.core = await self._moorage.core("--config", self._config, *ports)

    async def kill_shim(self):
        self.shim.kill()
        await self._start_shim()

    async def terminate_shim(self):
        await asyncio.to_thread(self.shim.wait_until_ready)  # Until then it has no signal handler.
        assert await asyncio.to_thread(self.shim.stop) == 0, self.shim.output()[-4000:]
        await self._start_shim()

    async def pause_core(self):
        await _pause(self.core, 1)

    async def pause_shim(self):
        await _pause(self.shim, LEASE_SECONDS + 1)

    async def cut_stream(self):
        self.wire.cut()

    async def _start_shim(self):
        """The run goes on meanwhile, with the other replica."""
        elect = "--leader-elect", "--lease-seconds", LEASE_SECONDS
        where = "--kubeconfig", self._kubeconfig
        self.shim = await self._moorage.shim(self.wire.address, *elect, *where, wait=False)


async def _pause(program, seconds):
    program.send_signal(signal.SIGSTOP)
    await asyncio.sleep(seconds)
    program.send_signal(signal.SIGCONT)
