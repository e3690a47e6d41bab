"""Runs Moorage's own servers in the background, and reads their addresses from their logs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

from moorage_cli.cluster.process import MOORAGE, Process

ANY_PORTS = ("--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")


class Program(Process):
    """`moorage core`, `shim`, `run` or `webhook`, with its arguments."""

    def __init__(
        self, command: str, *args: str | Path, log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(f"moorage {command}", [*MOORAGE, command, *args], log, env)
        self._command = command

    def wait_until_ready(self) -> Self:
        if self._command in ("core", "run"):
            self.wait_for(lambda: {"grpc", "http"} <= self.addresses().keys())
        if self._command != "core":
            self.wait_for(lambda: self.events("ready"))
        return self

    def addresses(self) -> dict[str, str]:
        """Where it listens, by protocol."""
        return {line["protocol"]: line["address"] for line in self.events("listening")}

    @property
    def grpc_address(self) -> str:
        return self.addresses()["grpc"]

    @property
    def http_address(self) -> str:
        return self.addresses()["http"]
