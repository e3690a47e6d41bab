"""The webhook's HTTPS server."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

import aiohttp
import anyio
import msgspec
import structlog
from aiohttp import web

from moorage_api.address import Address
from moorage_api.errors import MoorageError
from moorage_api.http_server import serve_http
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import KubeError
from moorage_shim.kube.meta import Object
from moorage_shim.kube.objects import NAMESPACES
from moorage_shim.kube.watch import Watch
from moorage_shim.translate import yunikorn
from moorage_shim.webhook.certificate import ManagedCertificate
from moorage_shim.webhook.gate import gate
from moorage_shim.webhook.identity import BUILT_IN_CONTROLLERS, record_submitter
from moorage_shim.webhook.jobs import suspend
from moorage_shim.webhook.queue_file import check_queue_file
from moorage_shim.webhook.review import Json, RefusalError, Request, allow, read_request, refuse
from moorage_shim.webhook.routing import route
from moorage_shim.workloads.api.names import DEFAULT_QUEUE, LOCAL_QUEUES
from moorage_shim.workloads.settings import Settings as AdmissionSettings

MAX_REVIEW_BYTES = 8 << 20  # An update holds the object twice, and each may be 3 MiB.
REFRESH_SECONDS = 5.0
SHUTDOWN_SECONDS = 10.0  # The API server waits no longer for a review.

log = structlog.get_logger()


@dataclass(frozen=True)
class Settings:
    listen: Address
    core_http: Address
    name: str
    own_namespace: str
    #: Pods are given the first.
    scheduler_names: Sequence[str]
    trusted_users: Sequence[str] = ()
    extra_hosts: Sequence[str] = ()
    admission: AdmissionSettings = field(default_factory=AdmissionSettings)


class Reviewer:
    """One method for each path that the chart's webhook configurations name."""

    def __init__(
        self,
        settings: Settings,
        session: aiohttp.ClientSession,
        namespaces: Mapping[str, Object],
        local_queues: Mapping[str, Object],
    ) -> None:
        self._namespaces, self._local_queues = namespaces, local_queues
        self._settings = settings
        self._session = session
        self._trusted = (*BUILT_IN_CONTROLLERS, *settings.trusted_users)

    async def manage(self, request: Request) -> Json:
        """In a chosen namespace."""
        if self._is_exempt(request):
            return allow(request)
        submitter = record_submitter(request, self._trusted)
        name = "" if self._enables_yunikorn(request) is False else self._settings.scheduler_names[0]
        taken = (*self._settings.scheduler_names, "default-scheduler" if name else "")
        namespace = self._namespaces.get(request.namespace)
        job = suspend(request, self._settings.admission, namespace, self._local_queues)
        return allow(request, [*submitter, *route(request, name), *gate(request, taken), *job])

    async def manage_if_enabled(self, request: Request) -> Json:
        """Where YuniKorn's annotation may choose the namespace: no selector can match on it."""
        return await self.manage(request) if self._enables_yunikorn(request) else allow(request)

    async def identify(self, request: Request) -> Json:
        """In any other, for a pod that asks for Moorage by name."""
        if self._is_exempt(request):
            return allow(request)
        return allow(request, list(record_submitter(request, self._trusted)))

    async def check_queues(self, request: Request) -> Json:
        warnings = await check_queue_file(request.object, self._session, self._settings.core_http)
        return allow(request, warnings=warnings)

    def _enables_yunikorn(self, request: Request) -> bool | None:
        # Until Moorage answers to that name, the annotation is for a YuniKorn that may still run.
        if yunikorn.SCHEDULER_NAME not in self._settings.scheduler_names:
            return None
        return yunikorn.is_enabled(self._namespaces.get(request.namespace))

    def _is_exempt(self, request: Request) -> bool:
        """The chart leaves these namespaces out too, so that they work with the webhook down."""
        return request.namespace in ("kube-system", self._settings.own_namespace)


async def serve(client: KubeClient, settings: Settings) -> None:
    """Serve until cancelled."""
    hosts = [f"{settings.name}.{settings.own_namespace}.svc", *settings.extra_hosts]
    certificate = ManagedCertificate(client, settings.own_namespace, settings.name, hosts)
    try:
        await certificate.refresh()
    except KubeError as error:
        raise MoorageError(f"cannot set up the webhook's certificate: {error}") from None
    namespaces = Watch(client, NAMESPACES, Object, lambda old, new: None)
    named = f"metadata.name={DEFAULT_QUEUE}"
    queues = Watch(
        client, LOCAL_QUEUES, Object, lambda old, new: None, field_selector=named, optional=True
    )
    async with aiohttp.ClientSession() as session, anyio.create_task_group() as group:
        group.start_soon(namespaces.run)
        # Pods must not wait for this list: Kueue may have left it unreadable.
        group.start_soon(queues.run)
        await namespaces.synced.wait()
        app = _application(Reviewer(settings, session, namespaces.objects, queues.objects))
        async with serve_http(app, settings.listen, certificate.context, SHUTDOWN_SECONDS) as bound:
            log.info("listening", protocol="webhook", address=str(bound))
            log.info("ready")
            await _keep_fresh(certificate)


async def _keep_fresh(certificate: ManagedCertificate) -> None:
    while True:
        await anyio.sleep(REFRESH_SECONDS)
        try:
            await certificate.refresh()
        except KubeError as error:
            log.warning("cannot refresh the certificate", cause=str(error))


def _application(reviewer: Reviewer) -> web.Application:
    async def ready(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    application = web.Application(client_max_size=MAX_REVIEW_BYTES)
    application.router.add_get("/readyz", ready)
    application.router.add_post("/manage", _handler(reviewer.manage))
    application.router.add_post("/manage-if-enabled", _handler(reviewer.manage_if_enabled))
    application.router.add_post("/identify", _handler(reviewer.identify))
    application.router.add_post("/check-queues", _handler(reviewer.check_queues))
    return application


def _handler(
    review: Callable[[Request], Awaitable[Json]],
) -> Callable[[web.Request], Awaitable[web.Response]]:
    # Decoded and unzipped, a review is many times its size, so only one at a time is kept so.
    # Only the check of a queue file ever waits for anything with the lock held.
    turn = asyncio.Lock()

    async def handle(http: web.Request) -> web.Response:
        body = await http.read()
        async with turn:
            try:
                request = read_request(body)
            except ValueError as error:
                raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}") from None
            try:
                answer = await review(request)
            except RefusalError as refusal:
                answer = refuse(request, str(refusal))
        return web.Response(body=msgspec.json.encode(answer), content_type="application/json")

    return handle
