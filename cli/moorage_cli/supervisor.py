"""The process that `moorage run` becomes: it starts the core and the shim, and restarts them.

Its memory counts toward the pair's, so it imports no library, and writes its few log lines itself.
"""

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time

from moorage_api.readiness import CORE_READY_FD, READY_FD
from moorage_cli.watchdog import Watchdog
from moorage_shim.backoff import Backoff

FIRST_DELAY_SECONDS = 0.1
LONGEST_DELAY_SECONDS = 10.0
STOP_SECONDS = 12.0  # For each child; together under a pod's default grace period.
_PR_SET_PDEATHSIG = 1


class Child:
    def __init__(self, name: str, arguments: list[str]) -> None:
        self.name = name
        self.process: subprocess.Popen[bytes] | None = None
        self.ready_pipe: int | None = None
        self.has_been_ready = False
        self.start_at = 0.0
        self._command = [sys.executable, "-P", "-m", "moorage_cli.child", name, *arguments]
        self._backoff = Backoff(FIRST_DELAY_SECONDS, LONGEST_DELAY_SECONDS)
        self._watchdog: Watchdog | None = None

    def start(self, core_ready: int) -> None:
        self.ready_pipe, child_end = os.pipe()
        parent = os.getpid()
        on_linux = sys.platform == "linux"
        self.process = subprocess.Popen(
            self._command,
            pass_fds=[child_end, core_ready],
            env={**os.environ, READY_FD: str(child_end), CORE_READY_FD: str(core_ready)},
            preexec_fn=(lambda: _die_with(parent)) if on_linux else None,
        )
        os.close(child_end)
        self._watchdog = None if on_linux else Watchdog.killing(self.process.pid)
        self.start_at = time.monotonic()

    def read_readiness(self) -> None:
        """Call this only when the pipe is readable, or the child has ended."""
        if self.ready_pipe is not None:
            self.has_been_ready |= bool(os.read(self.ready_pipe, 1))
            os.close(self.ready_pipe)
            self.ready_pipe = None

    def reap(self) -> int | None:
        """Return the exit status if the child has just ended, and plan its next start."""
        if self.process is None or (status := self.process.poll()) is None:
            return None
        self.process = None
        self.read_readiness()
        if self._watchdog:
            self._watchdog.dismiss()
        now = time.monotonic()
        if now - self.start_at > LONGEST_DELAY_SECONDS:
            self._backoff.reset()
        self.start_at = now + self._backoff.pause()
        return status

    def stop(self) -> None:
        if self.process is None:
            return
        self.process.terminate()
        try:
            self.process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.reap()


class Supervisor:
    def __init__(self, children: list[Child]) -> None:
        self._children = children
        self._stopping = False
        self._core_ready, starting = os.pipe()
        self._core_starting = os.fdopen(starting, "wb")
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, self._request_stop)
        signal.signal(signal.SIGINT, self._request_stop)

    def run(self) -> int:
        try:
            return self._supervise()
        finally:
            for child in reversed(self._children):  # The shim first: it hands over its lease.
                child.stop()

    def _request_stop(self, *_: object) -> None:
        self._stopping = True

    def _supervise(self) -> int:
        while not self._stopping:
            for child in self._children:
                status = child.reap()
                if status is None or self._stopping:
                    continue
                if status > 0 and not child.has_been_ready:
                    return status  # It has printed the cause, and would only do so again.
                _warn("restarting", process=child.name, status=status)
            self._sleep(self._start_due_children())
        return 0

    def _start_due_children(self) -> float | None:
        """Returns the seconds until the next one is due."""
        waits = []
        for child in self._children:
            if child.process is None:
                wait = child.start_at - time.monotonic()
                if wait > 0:
                    waits.append(wait)
                else:
                    child.start(self._core_ready)
        if self._children[0].has_been_ready:
            self._core_starting.close()
        return min(waits, default=None)

    def _sleep(self, seconds: float | None) -> None:
        starting = {c.ready_pipe: c for c in self._children if c.ready_pipe is not None}
        readable, _, _ = select.select([self._signals, *starting], [], [], seconds)
        for descriptor in readable:
            if descriptor == self._signals:
                os.read(descriptor, 256)
            else:
                starting[descriptor].read_readiness()


def _die_with(parent: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:  # It died before the request was made.
        os._exit(1)


def _warn(event: str, **fields: object) -> None:
    if sys.stderr.isatty():
        details = " ".join(f"{key}={value}" for key, value in fields.items())
        line = f"{time.strftime('%H:%M:%S', time.gmtime())} [warning  ] {event} {details}"
    else:
        timestamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        line = json.dumps({**fields, "event": event, "level": "warning", "timestamp": timestamp})
    os.write(sys.stderr.fileno(), f"{line}\n".encode())


if __name__ == "__main__":
    plan = json.loads(sys.argv[1])
    sys.exit(Supervisor([Child(name, arguments) for name, arguments in plan.items()]).run())
