"""Clean-up that happens even when this process is killed with SIGKILL."""

import subprocess

# `read` fails when the pipe closes, and the kernel closes it however its writer dies.
_SCRIPT = 'trap "" INT TERM HUP; read -r _ || "$@"'


class Watchdog:
    """Runs a command when this process dies, unless it was dismissed first."""

    def __init__(self, *command: str) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "watchdog", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    @classmethod
    def killing(cls, pid: int) -> "Watchdog":
        return cls("kill", "-9", str(pid))

    def dismiss(self) -> None:
        if self._shell.returncode is None:
            self._shell.communicate(b"\n")
