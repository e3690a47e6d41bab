"""Host and port, as people write them on a command line."""

from __future__ import annotations

import ipaddress
from typing import NamedTuple

from moorage_api.errors import MoorageError

DEFAULT_CORE_ADDRESS = "127.0.0.1:9090"
DEFAULT_HTTP_ADDRESS = "127.0.0.1:9080"


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Address:
        """Reads `host:port` or `[::1]:port`. With no host, it is loopback."""
        host, _, port = text.strip().rpartition(":")
        bare_ipv6 = ":" in host and not (host.startswith("[") and host.endswith("]"))
        is_port = port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 2**16
        if bare_ipv6 or "/" in host or not is_port:
            raise MoorageError(
                f"{text!r} is not an address: write HOST:PORT, such as {DEFAULT_CORE_ADDRESS}"
            )
        return cls(host.strip("[]") or "127.0.0.1", int(port))

    @property
    def is_loopback(self) -> bool:
        """Whether only this machine can reach it. No name but `localhost` is trusted to be."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
