"""Opens a gRPC channel to a core."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from moorage_api.address import Address
from moorage_api.errors import MoorageError
from moorage_api.tls import TlsFiles

MAX_MESSAGE_BYTES = 64 << 20
KEEPALIVE_MS = 10_000

_UNREACHABLE = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
# A server that refuses a TLS handshake just hangs up, so the cause can only be suggested.
_HUNG_UP = ("Socket closed", "Connection reset", "Broken pipe")
_TLS_HINT = " (if the core uses TLS, give --tls-ca; for mutual TLS also --tls-cert and --tls-key)"
_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.enable_http_proxy", 0),
    # Pings find a core that vanished without closing the connection.
    ("grpc.keepalive_time_ms", KEEPALIVE_MS),
    ("grpc.keepalive_timeout_ms", 2 * KEEPALIVE_MS),
    ("grpc.http2.max_pings_without_data", 0),
    # A new channel must dial at once, not inherit an older one's backoff or certificate.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
)


class CoreError(MoorageError):
    """A call to the core failed. `code` is gRPC's status."""

    def __init__(self, message: str, code: grpc.StatusCode) -> None:
        super().__init__(message)
        self.code = code

    @classmethod
    def of(cls, error: grpc.aio.AioRpcError, address: str) -> CoreError:
        return cls.of_status(error.code(), error.details() or error.code().name, address)

    @classmethod
    def of_status(cls, code: grpc.StatusCode, details: str, address: str) -> CoreError:
        lead = f"cannot reach the core at {address}: " if code in _UNREACHABLE else ""
        refused = lead and "failed to connect" in details and any(s in details for s in _HUNG_UP)
        hint = _TLS_HINT if refused else ""
        return cls(lead + " ".join(details.split()) + hint, code)


@contextmanager
def core_errors(address: str) -> Iterator[None]:
    """Turns a failed call into a CoreError."""
    try:
        yield
    except grpc.aio.AioRpcError as error:
        raise CoreError.of(error, address) from None


def open_channel(address: str, tls: TlsFiles | None = None) -> grpc.aio.Channel:
    """A channel, to be used with `async with`.

    The certificate files are read on each call, so whoever reconnects picks up rotated ones.
    """
    target = str(Address.parse(address))
    if tls is None:
        return grpc.aio.insecure_channel(target, _OPTIONS)
    pems = tls.read()
    credentials = grpc.ssl_channel_credentials(pems.ca, pems.key, pems.cert)
    return grpc.aio.secure_channel(target, credentials, _OPTIONS)
