"""A background program whose output goes to a file, and which cannot outlive this process."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from moorage_api.errors import MoorageError
from moorage_cli.watchdog import Watchdog

T = TypeVar("T")
MOORAGE = (sys.executable, "-P", "-m", "moorage_cli")
START_SECONDS = 120


def free_ports(count: int) -> list[int]:
    """Loopback ports for programs that cannot be told to choose their own."""
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in sockets]
    for listener in sockets:
        listener.close()
    return ports


class Process:
    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        log: Path,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.log = log
        with log.open("wb") as output:
            self.popen = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, **(env or {})},
            )
        self.pid = self.popen.pid
        self._watchdog = Watchdog.killing(self.pid)

    @property
    def running(self) -> bool:
        return self.popen.poll() is None

    def output(self) -> str:
        return self.log.read_text("utf-8", errors="replace")

    def events(self, event: str | None = None) -> list[dict[str, Any]]:
        """The complete JSON lines logged so far: all of them, or those with this event name."""
        lines = self.output().split("\n")[:-1]
        records = [json.loads(line) for line in lines if line.startswith("{")]
        return [record for record in records if event in (None, record.get("event"))]

    def wait_for(self, probe: Callable[[], T | None], timeout: float = START_SECONDS) -> T:
        """Block until `probe` returns something true; fail at once if the program ends."""
        deadline = time.monotonic() + timeout
        while not (result := probe()):
            if not self.running or time.monotonic() > deadline:
                problem = f"is not ready after {timeout:g} s" if self.running else "exited"
                last_line = self.output().strip().rpartition("\n")[2]
                raise MoorageError(f"{self.name} {problem}: {last_line}")
            time.sleep(0.05)
        return result

    def send_signal(self, number: int) -> None:
        self.popen.send_signal(number)

    def stop(self, grace: float = 30) -> int:
        """Send SIGTERM, then SIGKILL after `grace` seconds. Returns the exit status."""
        self.popen.terminate()
        self.popen.send_signal(signal.SIGCONT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(grace)
        return self.kill()

    def kill(self) -> int:
        self.popen.kill()
        self._watchdog.dismiss()
        return self.popen.wait()
