"""The certificate files of one end of a connection."""

from __future__ import annotations

import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from moorage_api.errors import MoorageError
from moorage_api.files import read_text


class Pems(NamedTuple):
    ca: bytes | None
    cert: bytes | None
    key: bytes | None

    def __repr__(self) -> str:
        return "Pems(...)"  # a key must not reach a log through a traceback


@dataclass(frozen=True, slots=True)
class TlsFiles:
    """`cert` and `key` say who this end is; `ca` vouches for the other end."""

    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None

    @classmethod
    def given(cls, ca: Path | None, cert: Path | None, key: Path | None) -> TlsFiles | None:
        """The files named on a command line, or None for plain text if there are none."""
        return cls(ca, cert, key) if ca or cert or key else None

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise MoorageError("a TLS certificate and its key must be given together")

    def read(self) -> Pems:
        """The files as they are now. They are checked here because gRPC only logs a bad one."""
        pems = Pems(_read(self.ca), _read(self.cert), _read(self.key))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if self.ca:
                context.load_verify_locations(self.ca)
        except OSError:
            raise MoorageError(f"{self.ca} holds no PEM certificate") from None
        try:
            if self.cert:
                context.load_cert_chain(self.cert, self.key, password="")
        except OSError:
            raise MoorageError(
                f"{self.cert} and {self.key} are not a PEM certificate and its unencrypted key"
            ) from None
        return pems


def _read(path: Path | None) -> bytes | None:
    return read_text(path).encode() if path else None
