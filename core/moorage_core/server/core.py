"""The core process: one engine, with its gRPC services and HTTP side on one event loop."""

import gc
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
import grpc
import structlog
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from moorage_api.address import Address
from moorage_api.channel import KEEPALIVE_MS, MAX_MESSAGE_BYTES
from moorage_api.errors import MoorageError
from moorage_api.tls import TlsFiles
from moorage_core.config import Config, ConfigError, default_config, load_config
from moorage_core.engine import Engine
from moorage_core.model.decisions import Rejected, Subject
from moorage_core.server.listener import listen
from moorage_core.server.loop import EngineLoop
from moorage_core.server.observe import Observer
from moorage_core.server.reload import watch_file
from moorage_core.server.si.service import SiService
from moorage_core.server.stream.service import add_stream_service
from moorage_core.server.tenancy import Tenancy

log = structlog.get_logger(__name__)

_GRPC_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # By default a second core could bind the same port, and each would get half the clients.
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", KEEPALIVE_MS // 2),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.keepalive_time_ms", 6 * KEEPALIVE_MS),
)


@dataclass(frozen=True)
class Settings:
    listen: str = "127.0.0.1:0"
    http: str = "127.0.0.1:0"
    config: Path | None = None
    instance_type_label: str = "node.kubernetes.io/instance-type"
    tls: TlsFiles | None = None
    insecure: bool = False
    insecure_http: bool = False
    http_token: str | None = None


@dataclass(frozen=True)
class Core:
    grpc_address: str
    http_address: str
    engine: Engine
    loop: EngineLoop


@asynccontextmanager
async def serve(settings: Settings) -> AsyncIterator[Core]:
    """Both ports listen inside the block. A bad setting raises MoorageError before either does."""
    http = _http_address(settings)
    config = _first_config(settings.config)
    engine = Engine(config, instance_type_label=settings.instance_type_label)
    loop = EngineLoop(engine)
    tenancy = Tenancy(loop, config)
    observer = Observer(engine, tenancy.contacts)
    loop.subscribe(observer.record)
    server = grpc.aio.server(options=_GRPC_OPTIONS)
    services = [
        add_stream_service(server, loop, tenancy, observer.stream_lag),
        SiService(loop, tenancy, observer.stream_lag).add_to(server),
        observer.add_grpc(server),
    ]
    checks = await _add_health_and_reflection(server, services)
    address = listen(server, Address.parse(settings.listen), settings.tls, settings.insecure)
    async with AsyncExitStack() as stack:
        await server.start()
        stack.push_async_callback(_stop, server, checks)
        ready, token = tenancy.is_ready, settings.http_token
        serving = observer.serve_http(http.host, http.port, ready=ready, token=token)
        port = await stack.enter_async_context(serving)
        tasks = await stack.enter_async_context(anyio.create_task_group())
        stack.callback(tasks.cancel_scope.cancel)
        tasks.start_soon(loop.run)
        if path := settings.config:
            refuse = partial(_report_refused_file, loop)
            tasks.start_soon(
                partial(watch_file, path, tenancy.set_own_config, loaded=config, refuse=refuse)
            )
        core = Core(str(address), str(Address(http.host, port)), engine, loop)
        log.info("listening", protocol="grpc", address=core.grpc_address)
        log.info("listening", protocol="http", address=core.http_address)
        yield core


def tune_garbage_collector() -> None:
    """Asks live long and form few cycles: by default a burst spends much of its time on marking."""
    gc.freeze()
    gc.set_threshold(150_000, 2, 4)
    gc.enable()


def _http_address(settings: Settings) -> Address:
    address = Address.parse(settings.http)
    if not (address.is_loopback or settings.insecure or settings.insecure_http):
        raise MoorageError(
            f"refusing to serve HTTP, which has no TLS, on {address}: give --insecure-http"
        )
    return address


def _first_config(path: Path | None) -> Config:
    config = load_config(path) if path else default_config()
    for warning in config.warnings:
        log.warning("queue file warning", cause=warning)
    return config


def _report_refused_file(loop: EngineLoop, error: ConfigError) -> None:
    """It belongs to no partition, so it reaches the events and metrics but no client."""
    loop.announce(Rejected("", Subject.CONFIG, error.source, str(error)))


async def _add_health_and_reflection(
    server: grpc.aio.Server, services: list[str]
) -> health.aio.HealthServicer:
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    for service in services:
        await checks.set(service, health_pb2.HealthCheckResponse.SERVING)
    everything = [*services, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(everything, server)
    return checks


async def _stop(server: grpc.aio.Server, checks: health.aio.HealthServicer) -> None:
    with anyio.CancelScope(shield=True):
        await checks.enter_graceful_shutdown()
        await server.stop(grace=None)  # Streams never end by themselves, and hold nothing to save.
