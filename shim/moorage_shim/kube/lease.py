"""Leader election on a Lease. The elector owns the write gate."""

import time
from collections.abc import Callable
from typing import Any

import anyio
import msgspec
import structlog

from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import ConflictError, ForbiddenError, KubeError, NotFoundError
from moorage_shim.kube.gate import WriteGate, lease_clock
from moorage_shim.kube.meta import Fields, Kind, format_time

LEASES = Kind("coordination.k8s.io/v1", "leases")
POLL_SECONDS = 0.4
# Writes stop after this share of the lease. The rest is for requests that are on their way, and
# for clocks that run at different speeds.
WRITE_SHARE = 2 / 3
RENEW_SHARE = 1 / 6

log = structlog.get_logger()


class _Spec(Fields):
    holder_identity: str | None = None
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class _Lease(Fields):
    # Kept whole, so that an update drops nobody's labels.
    metadata: dict[str, Any]
    spec: _Spec = msgspec.field(default_factory=_Spec)


class Elector:
    """Competes for a Lease, and keeps `gate` open for as long as it surely holds it.

    Times in the Lease are never compared with the local clock. A rival's lease has run out when
    this process has seen it unchanged for its whole duration. While `is_fit` says no, it neither
    holds the Lease nor competes for it.
    """

    def __init__(
        self,
        client: KubeClient,
        gate: WriteGate,
        *,
        namespace: str,
        name: str,
        identity: str,
        seconds: int,
        on_change: Callable[[bool], None],
        is_fit: Callable[[], bool],
    ) -> None:
        self._client = client
        self._gate = gate
        self._namespace = namespace
        self._name = name
        self._path = LEASES.path(namespace, name)
        self._identity = identity
        self._seconds = seconds
        self._on_change = on_change
        self._is_fit = is_fit
        self._leading = False
        self._seen: _Lease | None = None
        self._seen_at = 0.0
        self._last_complaint = ""

    async def run(self) -> None:
        while True:
            if self._is_fit():
                with anyio.move_on_after(self._seconds * RENEW_SHARE * 2):
                    await self._attempt()
            elif self._leading:
                await self._stand_down()
            if not self._gate.is_open:
                self._set_leading(False)
            await anyio.sleep(self._pause())

    async def release(self) -> None:
        """Hand over now. Call it only when no renewal and no write is on its way."""
        self._gate.close()
        try:
            lease = await self._client.get(self._path, _Lease)
            if lease.spec.holder_identity == self._identity:
                lease.spec.holder_identity = None
                await self._client.replace(self._path, lease)
        except KubeError as error:
            log.warning("the lease was not released, and will run out", cause=str(error))

    async def _stand_down(self) -> None:
        self._gate.close()
        self._set_leading(False)
        await anyio.sleep(self._seconds * (1 - WRITE_SHARE))
        with anyio.move_on_after(self._seconds * RENEW_SHARE * 2):
            await self.release()

    def _pause(self) -> float:
        renewed = self._leading and not self._last_complaint
        return self._seconds * RENEW_SHARE if renewed else POLL_SECONDS

    async def _attempt(self) -> None:
        try:
            await self._acquire_or_renew()
        except ConflictError:
            self._last_complaint = "conflict"  # a rival was quicker, which the next read shows
        except KubeError as error:
            if isinstance(error, ForbiddenError | NotFoundError) and not self._seen_at:
                where = f"{self._namespace}/{self._name}"
                raise KubeError(f"cannot use lease {where}: {error}") from None
            if self._last_complaint != str(error):
                log.warning("cannot read or renew the lease", cause=str(error))
            self._last_complaint = str(error)
        else:
            self._last_complaint = ""

    async def _acquire_or_renew(self) -> None:
        try:
            lease = await self._client.get(self._path, _Lease)
        except NotFoundError:
            # Deleting the Lease must not make a second leader while the first may still write.
            if not self._held_by_rival():
                await self._claim(_Lease({"name": self._name}), exists=False)
            return
        if lease != self._seen:
            self._seen, self._seen_at = lease, lease_clock()
        if self._held_by_rival():
            self._gate.close()
        else:
            await self._claim(lease, exists=True)

    def _held_by_rival(self) -> bool:
        if self._seen is None or self._seen.spec.holder_identity in (None, "", self._identity):
            return False
        return lease_clock() < self._seen_at + self._seen.spec.lease_duration_seconds

    async def _claim(self, lease: _Lease, *, exists: bool) -> None:
        started, now = lease_clock(), format_time(time.time(), micro=True)
        renewal = lease.spec.holder_identity == self._identity
        spec = _Spec(
            holder_identity=self._identity,
            lease_duration_seconds=self._seconds,
            acquire_time=lease.spec.acquire_time if renewal else now,
            renew_time=now,
            lease_transitions=lease.spec.lease_transitions + (exists and not renewal),
        )
        claimed = _Lease(lease.metadata, spec)
        if exists:
            await self._client.replace(self._path, claimed)
        else:
            await self._client.create(LEASES.path(self._namespace), claimed)
        self._seen, self._seen_at = claimed, started
        if not self._gate.is_open:
            # Writes were refused meanwhile, and a rival may have led: this is a new term.
            self._set_leading(False)
        self._gate.open_until(started + self._seconds * WRITE_SHARE)
        self._set_leading(self._gate.is_open)

    def _set_leading(self, leading: bool) -> None:
        if leading != self._leading:
            self._leading = leading
            log.info("leading" if leading else "no longer leading", identity=self._identity)
            self._on_change(leading)
