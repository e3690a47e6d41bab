"""The webhook's own certificate: made here, shared through a Secret, and renewed in time.

The replicas share an authority. Each signs a server certificate for itself, and makes sure that
the webhook configurations trust that authority.
"""

import base64
import datetime
import ssl
import tempfile
from collections.abc import Sequence

from cryptography import x509
from cryptography.exceptions import InvalidSignature

from moorage_api.certificates import YEAR, KeyPair, issue, new_authority
from moorage_shim.http_token import SECRETS
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import ConflictError
from moorage_shim.kube.meta import Kind
from moorage_shim.webhook.review import Json

LIFETIME = 3 * YEAR
RENEW_BEFORE = YEAR

_CONFIGURATIONS = [
    Kind("admissionregistration.k8s.io/v1", f"{phase}webhookconfigurations")
    for phase in ("mutating", "validating")
]


class ManagedCertificate:
    """`name` is that of the Secret and of both webhook configurations."""

    def __init__(self, client: KubeClient, namespace: str, name: str, hosts: Sequence[str]) -> None:
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._client = client
        self._secret_path = SECRETS.path(namespace, name)
        self._name = name
        self._hosts = hosts
        self._published: KeyPair | None = None
        self._serving: KeyPair | None = None

    async def refresh(self) -> None:
        """Bring the Secret, the configurations and `context` up to date. Call it regularly."""
        authority, bundle = await self._shared_authority()
        for kind in _CONFIGURATIONS:
            await self._publish(kind.path(name=self._name), bundle)
        # While the old authority is still trusted, wait one round for every API server to
        # hear of the new one.
        old_still_works = self._serving and self._serving.certificate in bundle
        if authority != self._serving and (authority == self._published or not old_still_works):
            self._serve_under(authority)
        self._published = authority

    async def _shared_authority(self) -> tuple[KeyPair, bytes]:
        """The current authority, and every certificate that should be trusted."""
        while True:
            secret = await self._client.get(self._secret_path, Json)
            data = {key: base64.b64decode(text) for key, text in secret.get("data", {}).items()}
            stored = KeyPair(data.get("ca.crt", b""), data.get("ca.key", b""))
            remaining = _remaining_life(stored)
            if remaining > RENEW_BEFORE:
                return stored, stored.certificate + data.get("previous.crt", b"")
            fresh = new_authority(self._name, LIFETIME)
            previous = stored.certificate if remaining.total_seconds() > 0 else b""
            data = {"ca.crt": fresh.certificate, "ca.key": fresh.key, "previous.crt": previous}
            secret["data"] = {key: base64.b64encode(pem).decode() for key, pem in data.items()}
            try:
                await self._client.replace(self._secret_path, secret)
            except ConflictError:
                continue  # Another replica was first.
            return fresh, fresh.certificate + previous

    async def _publish(self, path: str, bundle: bytes) -> None:
        encoded = base64.b64encode(bundle).decode()
        while True:
            configuration = await self._client.get(path, Json)
            clients = [webhook["clientConfig"] for webhook in configuration.get("webhooks", ())]
            if all(client.get("caBundle") == encoded for client in clients):
                return
            for client in clients:
                client["caBundle"] = encoded
            try:
                await self._client.replace(path, configuration)
            except ConflictError:
                continue
            return

    def _serve_under(self, authority: KeyPair) -> None:
        server = issue(authority, self._name, hosts=self._hosts, lifetime=LIFETIME)
        with tempfile.NamedTemporaryFile() as file:  # `ssl` reads only from files.
            file.write(server.certificate + server.key)
            file.flush()
            self.context.load_cert_chain(file.name)
        self._serving = authority


def _remaining_life(authority: KeyPair) -> datetime.timedelta:
    """No time at all if it is missing or damaged."""
    try:
        certificate = x509.load_pem_x509_certificate(authority.certificate)
        trial = x509.load_pem_x509_certificate(issue(authority, "trial").certificate)
        trial.verify_directly_issued_by(certificate)
    except (ValueError, TypeError, InvalidSignature):
        return datetime.timedelta(0)
    return certificate.not_valid_after_utc - datetime.datetime.now(datetime.UTC)
