"""Where the gRPC server listens, and who may talk to it there."""

import grpc
import structlog

from moorage_api.address import Address
from moorage_api.errors import MoorageError
from moorage_api.tls import Pems, TlsFiles
from moorage_core.server.duplex import Context, Hangup

log = structlog.get_logger(__name__)

MAX_CLUSTER_NAME = 253


def listen(
    server: grpc.aio.Server, address: Address, tls: TlsFiles | None, insecure: bool
) -> Address:
    """Binds the port, and gives the address with the port that was chosen."""
    if tls is None and not address.is_loopback and not insecure:
        raise MoorageError(
            f"refusing to serve gRPC on {address} without TLS: "
            "give --server-cert and --server-key, or --insecure"
        )
    try:
        if tls is None:
            port = server.add_insecure_port(str(address))
        else:
            port = server.add_secure_port(str(address), RotatingCertificates(tls).credentials())
    except RuntimeError:
        raise MoorageError(
            f"cannot listen on {address}: the port is in use, or the address is not this machine's"
        ) from None
    return Address(address.host, port)


def require_identity(context: Context, cluster: str) -> None:
    """Ends the call unless `cluster` is a name, and under mutual TLS one in its certificate."""
    if not 0 < len(cluster) <= MAX_CLUSTER_NAME:
        cause = f"the cluster name or rmID must have 1 to {MAX_CLUSTER_NAME} characters"
        raise Hangup(grpc.StatusCode.INVALID_ARGUMENT, cause)
    peer = context.auth_context()
    if "x509_pem_cert" not in peer:
        return
    names = [*peer.get("x509_common_name", ()), *peer.get("x509_subject_alternative_name", ())]
    if cluster.encode() not in names:
        raise Hangup(
            grpc.StatusCode.PERMISSION_DENIED,
            f"the client certificate does not name cluster {cluster!r}: "
            "it must be the certificate's common name or one of its DNS names",
        )


class RotatingCertificates:
    """Looks at the files before each handshake. Open connections are left alone."""

    def __init__(self, files: TlsFiles) -> None:
        if files.cert is None:
            raise MoorageError("--client-ca needs --server-cert and --server-key")
        self._files = files
        self._pems = files.read()
        self._complaint = ""

    def credentials(self) -> grpc.ServerCredentials:
        return grpc.dynamic_ssl_server_credentials(
            _configuration(self._pems),
            self._fetch,  # type: ignore[arg-type]  # None, for "no change", is missing in the stubs
            require_client_authentication=self._files.ca is not None,
        )

    def _fetch(self) -> grpc.ServerCertificateConfiguration | None:
        try:
            pems = self._files.read()
        except MoorageError as error:
            # Half way through a rotation the files disagree. The old pair still works.
            if str(error) != self._complaint:
                self._complaint = str(error)
                log.warning("keeping the old certificate", cause=self._complaint)
            return None
        self._complaint = ""
        if pems == self._pems:
            return None
        self._pems = pems
        log.info("certificate reloaded", file=str(self._files.cert))
        return _configuration(pems)


def _configuration(pems: Pems) -> grpc.ServerCertificateConfiguration:
    assert pems.key and pems.cert
    return grpc.ssl_server_certificate_configuration([(pems.key, pems.cert)], pems.ca)
