"""A real etcd and kube-apiserver on loopback, which leave nothing behind."""

import base64
import http.client
import json
import secrets
import shutil
import ssl
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from moorage_api.certificates import issue, new_authority
from moorage_cli.cluster.api import Api
from moorage_cli.cluster.binaries import binary
from moorage_cli.cluster.process import Process, free_ports
from moorage_cli.watchdog import Watchdog

_UNTHROTTLED = ("--kube-api-qps=100000", "--kube-api-burst=100000")


class ControlPlane:
    """`with ControlPlane() as plane:` blocks until the API server is ready.

    Nodes are only objects: no kubelet runs, so nothing taints them or reports on their pods.
    """

    def __init__(self, api_server_flags: Sequence[str] = ()) -> None:
        self._flags = tuple(api_server_flags)
        self._etcd_port, self._peer_port, self.port = free_ports(3)
        self.url = f"https://127.0.0.1:{self.port}"
        self.token = secrets.token_hex(16)
        self.authority = new_authority("moorage-throwaway-cluster")
        self.processes: dict[str, Process] = {}

    def __enter__(self) -> Self:
        binary("etcd")  # Any download comes first, while there is nothing to clean up.
        self.directory = Path(tempfile.mkdtemp(prefix="moorage-cluster-"))
        self._sweeper = Watchdog("sh", "-c", 'sleep 1; rm -rf "$0"', str(self.directory))
        self.ca_file = self.directory / "ca.crt"
        try:
            self._write_credentials()
            self.kubeconfig = self.write_kubeconfig("admin", {"token": self.token})
            self._start_etcd()
            self.start_api_server()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for name in reversed(list(self.processes)):
            self.stop(name)
        shutil.rmtree(self.directory, ignore_errors=True)
        self._sweeper.dismiss()

    def api(self, token: str | None = None) -> Api:
        """A client to use with `async with`; an administrator's unless a token is given."""
        return Api(self.url, token or self.token, self.ca_file)

    def write_kubeconfig(self, name: str, user: dict[str, object], url: str = "") -> Path:
        authority = base64.b64encode(self.authority.certificate).decode()
        cluster = {"server": url or self.url, "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "throwaway", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": {"cluster": "throwaway", "user": name}}],
            "current-context": name,
        }
        path = self.directory / f"{name}.kubeconfig"
        path.write_text(json.dumps(config, indent=2))
        return path

    def start_api_server(self) -> None:
        """Start it on the same port and data as before, and wait until it is ready."""
        server = self._start(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.directory / 'server.crt'}",
            f"--tls-private-key-file={self.directory / 'server.key'}",
            f"--client-ca-file={self.ca_file}",
            f"--token-auth-file={self.directory / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={self.directory / 'accounts.key'}",
            f"--service-account-signing-key-file={self.directory / 'accounts.key'}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.0.0.0/24",
            # A webhook's Service has no endpoints here, so its cluster IP is never dialled.
            "--enable-aggregator-routing",
            "--endpoint-reconciler-type=none",  # It refuses a loopback address.
            # Both plugins wait for controllers that do not run here.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *self._flags,
        )
        server.wait_for(lambda: self._answers("/readyz"))
        server.wait_for(lambda: self._answers("/api/v1/namespaces/default"))

    def restart_api_server(self) -> None:
        self.stop("kube-apiserver")
        self.start_api_server()

    def start_scheduler(self, *flags: str) -> Process:
        """Start the real kube-scheduler, with no client-side rate limit."""
        return self._start_client("kube-scheduler", *flags)

    def start_controllers(self, *controllers: str) -> Process:
        """Start kube-controller-manager with only these, such as "job" or "garbagecollector"."""
        names = ",".join(controllers)
        return self._start_client("kube-controller-manager", f"--controllers={names}")

    def stop(self, name: str) -> None:
        """Kill a component if it runs. None of them has anything worth saving."""
        if process := self.processes.pop(name, None):
            process.kill()

    def _start(self, name: str, *flags: str) -> Process:
        self.stop(name)
        process = Process(name, [binary(name), *flags], self.directory / f"{name}.log")
        self.processes[name] = process
        return process

    def _start_client(self, name: str, *flags: str) -> Process:
        alone = ("--leader-elect=false", "--secure-port=0")
        return self._start(name, f"--kubeconfig={self.kubeconfig}", *alone, *_UNTHROTTLED, *flags)

    def _start_etcd(self) -> None:
        client, peer = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, self._peer_port))
        self._start(
            "etcd",
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
        )

    def _write_credentials(self) -> None:
        server = issue(self.authority, "kube-apiserver", hosts=["127.0.0.1", "localhost"])
        files = {
            "ca.crt": self.authority.certificate,
            "server.crt": server.certificate,
            "server.key": server.key,
            "accounts.key": new_authority("service-accounts").key,
            "tokens.csv": f"{self.token},admin,admin,system:masters\n".encode(),
        }
        for name, content in files.items():
            (self.directory / name).write_bytes(content)

    def _answers(self, path: str) -> bool:
        context = ssl.create_default_context(cafile=self.ca_file)
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, timeout=5, context=context)
        try:
            connection.request("GET", path, headers={"Authorization": f"Bearer {self.token}"})
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()
