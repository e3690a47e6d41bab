"""Proving who the shim is, for as long as it runs: tokens and certificates expire and rotate."""

import base64
import math
import os
import ssl
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from urllib.parse import quote

import anyio
import msgspec

from moorage_api.errors import ConfigError
from moorage_api.files import read_text
from moorage_shim.kube.errors import KubeError
from moorage_shim.kube.kubeconfig import Cluster, Config, Plugin, User

TOKEN_FILE_SECONDS = 60.0
PLUGIN_TIMEOUT_SECONDS = 60.0
EXPIRY_MARGIN_SECONDS = 10.0


class CredentialsError(KubeError):
    """The credentials could not be obtained. The message never holds any part of them."""


class _Issued(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct):
    status: _Issued


class Credentials:
    """The TLS context and the headers that say who calls, for one kubeconfig context."""

    def __init__(self, config: Config) -> None:
        self._user = config.user
        self.impersonation = _impersonation(config.user)
        self._header = ""
        self._expires = -math.inf
        self._lock = anyio.Lock()
        if self._user.auth_provider:
            raise CredentialsError("auth-provider is not supported: use an exec plugin")
        user = config.user
        with _loading("certificate authority", config.cluster.certificate_authority):
            self.tls = _trusting(config.cluster)
        if user.client_certificate or user.client_certificate_data:
            with (
                _loading("client certificate and key", user.client_certificate, user.client_key),
                _as_file(user.client_certificate_data, user.client_certificate) as certificate,
                _as_file(user.client_key_data, user.client_key) as key,
            ):
                self._present(certificate, key)

    async def authorization(self) -> str:
        """The header's value; empty when a client certificate does the job."""
        if time.time() >= self._expires:
            async with self._lock:
                if time.time() >= self._expires:
                    self._header, self._expires = await self._obtain()
        return self._header

    def refused(self, header: str) -> None:
        """Note a 401, so that the next request asks for fresh credentials."""
        if header == self._header:
            self._expires = -math.inf

    async def _obtain(self) -> tuple[str, float]:
        user = self._user
        if user.token_file:
            try:
                token = await anyio.to_thread.run_sync(read_text, user.token_file)
            except ConfigError as error:
                if not user.token:  # as in kubectl, that serves until the file can be read
                    raise CredentialsError(f"token file {error}") from None
                token = user.token
            return _bearer(token), time.time() + TOKEN_FILE_SECONDS
        if user.token:
            return _bearer(user.token), math.inf
        if user.exec:
            return self._adopt(await self._run_plugin(user.exec))
        if user.username:
            pair = f"{user.username}:{user.password}".encode()
            return f"Basic {base64.b64encode(pair).decode()}", math.inf
        return "", math.inf

    async def _run_plugin(self, plugin: Plugin) -> _Issued:
        request = {
            "apiVersion": plugin.api_version,
            "kind": "ExecCredential",
            "spec": {"interactive": False},
        }
        env = {**os.environ, **{each.name: each.value for each in plugin.env or ()}}
        env["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
        try:
            with anyio.fail_after(PLUGIN_TIMEOUT_SECONDS):
                done = await anyio.run_process(
                    [plugin.command, *(plugin.args or ())], env=env, check=False
                )
            if done.returncode == 0:
                return msgspec.json.decode(done.stdout, type=_ExecCredential).status
            cause = f"exited with status {done.returncode}"
        except TimeoutError:
            cause = f"gave no answer in {PLUGIN_TIMEOUT_SECONDS:.0f} s"
        except OSError as error:
            cause = f"cannot be run: {error.strerror}"
        except msgspec.DecodeError:
            cause = "printed no ExecCredential"
        raise CredentialsError(f"credential plugin {plugin.command} {cause}")

    def _adopt(self, issued: _Issued) -> tuple[str, float]:
        if issued.client_certificate_data:
            pem = f"{issued.client_certificate_data}\n{issued.client_key_data}".encode()
            try:
                with _in_file(pem) as path:
                    self._present(path, "")
            except ssl.SSLError:
                raise CredentialsError("the plugin's certificate is not usable") from None
        end = issued.expiration_timestamp
        expires = end.timestamp() - EXPIRY_MARGIN_SECONDS if end else math.inf
        return _bearer(issued.token) if issued.token else "", expires

    def _present(self, certificate: str, key: str) -> None:
        # With no password given, OpenSSL would ask the terminal for an encrypted key's.
        self.tls.load_cert_chain(certificate, key or None, password="")


@contextmanager
def _loading(what: str, *paths: str) -> Iterator[None]:
    try:
        yield
        return
    except ssl.SSLError:
        cause = "it is not PEM, or a key is missing, encrypted or another certificate's"
    except OSError as error:
        cause = str(error.strerror)
    except ValueError:
        cause = "it is not base64"
    where = " and ".join(filter(None, paths)) or "inline"
    raise CredentialsError(f"cannot load the kubeconfig's {what} ({where}): {cause}")


@contextmanager
def _in_file(pem: bytes) -> Iterator[str]:
    """The ssl module loads keys only from files."""
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(pem)
        yield file.name


def _as_file(inline: str, path: str) -> AbstractContextManager[str]:
    return _in_file(base64.b64decode(inline)) if inline else nullcontext(path)


def _trusting(cluster: Cluster) -> ssl.SSLContext:
    path = cluster.certificate_authority
    with _as_file("" if path else cluster.certificate_authority_data, path) as authority:
        tls = ssl.create_default_context(cafile=authority or None)
    if cluster.insecure_skip_tls_verify and not authority:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    # Verify as Go does. From 3.13 Python demands extensions that older clusters' authorities lack,
    # and before it Python trusts no intermediate authority by itself.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return tls


def _impersonation(user: User) -> list[tuple[str, str]]:
    headers = [("User", user.act_as), ("Uid", user.act_as_uid)]
    headers += [("Group", group) for group in user.act_as_groups]
    for key, values in user.act_as_extra.items():
        headers += [(f"Extra-{quote(key, safe='')}", value) for value in values]
    if not all(value.isprintable() for _, value in headers):
        raise CredentialsError("the user to act as holds characters that cannot go in a header")
    return [(f"Impersonate-{name}", value) for name, value in headers if value]


def _bearer(token: str) -> str:
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise CredentialsError("the token holds characters that cannot go in a header")
    return f"Bearer {token}"
