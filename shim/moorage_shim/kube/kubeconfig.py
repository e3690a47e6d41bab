"""Finding the API server and who to be there: kubeconfig files, or the pod's service account."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml
from msgspec import field
from yarl import URL

from moorage_api.errors import ConfigError, MoorageError
from moorage_api.files import read_text

T = TypeVar("T")

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class Cluster(msgspec.Struct, rename="kebab"):
    server: str = "http://localhost:8080"
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    proxy_url: str = ""
    tls_server_name: str = ""


class Variable(msgspec.Struct):
    name: str
    value: str


class Plugin(msgspec.Struct, rename="camel"):
    api_version: str
    command: str
    args: tuple[str, ...] | None = None
    env: tuple[Variable, ...] | None = None


class User(msgspec.Struct, rename="kebab"):
    exec: Plugin | None = None
    auth_provider: object = None
    username: str = ""
    password: str = ""
    token: str = ""
    token_file: str = field(name="tokenFile", default="")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    act_as: str = field(name="as", default="")
    act_as_uid: str = field(name="as-uid", default="")
    act_as_groups: tuple[str, ...] = field(name="as-groups", default=())
    act_as_extra: dict[str, list[str]] = field(name="as-user-extra", default={})


class _Context(msgspec.Struct):
    cluster: str
    user: str = ""
    namespace: str = ""


@dataclass(frozen=True, slots=True)
class Config:
    """The current context. Every path in it is absolute."""

    cluster: Cluster
    user: User
    namespace: str


def load_config(path: Path | None, account: Path = SERVICE_ACCOUNT) -> Config:
    """The current context of `path`, $KUBECONFIG, the service account or ~/.kube/config."""
    if path is not None:
        return _from_files([path])
    if listed := [Path(p) for p in os.environ.get("KUBECONFIG", "").split(os.pathsep) if p]:
        return _from_files([each for each in listed if each.expanduser().exists()] or listed)
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        return _from_files([Path("~/.kube/config")])
    try:
        return _from_account(account.absolute())
    except (ConfigError, KeyError, ValueError) as error:
        raise MoorageError(f"cannot use the pod's service account: {error}") from None


def _from_account(folder: Path) -> Config:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    server = URL.build(scheme="https", host=host, port=int(port))
    return Config(
        Cluster(str(server), certificate_authority=str(folder / "ca.crt")),
        User(token_file=str(folder / "token")),
        read_text(folder / "namespace").strip(),
    )


def _from_files(paths: Sequence[Path]) -> Config:
    """As in kubectl, the first file that has an entry of a name, or a current context, decides."""
    current, entries = "", dict[tuple[str, str], dict[str, Any]]()
    for path in (each.expanduser().absolute() for each in paths):
        with _naming(str(path)):
            document = _read(path)
            current = current or document.get("current-context", "")
            for kind in ("cluster", "user", "context"):
                for entry in reversed(document.get(f"{kind}s", ())):  # within a file, the last
                    fields = _anchored(entry.get(kind), path.parent)
                    entries.setdefault((kind, entry["name"]), fields)
    with _naming(os.pathsep.join(map(str, paths))):
        return _chosen(current, entries)


@contextmanager
def _naming(source: str) -> Iterator[None]:
    try:
        yield
        return
    except yaml.YAMLError as error:
        # The parser's own text quotes the offending line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        cause = f"not valid YAML at line {mark.line + 1}" if mark else "not YAML text"
    except KeyError as error:
        cause = f"{error} is missing"
    except (TypeError, AttributeError, RecursionError):
        cause = "clusters, users and contexts must be lists of named entries"
    except ConfigError as error:
        cause = error.cause
    except msgspec.ValidationError as error:
        cause = str(error)
    except ValueError:
        cause = "it holds a number, a date or an address that cannot be read"
    raise MoorageError(f"cannot use kubeconfig {source}: {cause}")


def _read(path: Path) -> dict[str, Any]:
    documents = yaml.safe_load_all(read_text(path))
    document = next((each for each in documents if each is not None), None)
    if not isinstance(document, dict | None):
        raise ConfigError("it has no clusters or contexts")
    return _without_blanks(document or {})


def _without_blanks(fields: Mapping[str, Any]) -> dict[str, Any]:
    """kubectl writes `users: null` and `current-context: ""` for what is not set."""
    return {key: value for key, value in fields.items() if value}


def _anchored(entry: Mapping[str, Any] | None, folder: Path) -> dict[str, Any]:
    """A relative path starts at the file that holds it."""
    fields = _without_blanks(entry or {})
    fields |= {key: str(folder / fields[key]) for key in _FILE_FIELDS if key in fields}
    if os.sep in (command := fields.get("exec", {}).get("command") or ""):
        fields["exec"] = fields["exec"] | {"command": str(folder / command)}
    return fields


def _chosen(current: str, entries: Mapping[tuple[str, str], dict[str, Any]]) -> Config:
    def entry(kind: str, name: str, shape: type[T]) -> T:
        if (kind, name) not in entries:
            raise ConfigError(f"{kind} {name!r} is missing")
        return msgspec.convert(entries[kind, name], shape)

    if not entries:
        raise ConfigError("it has no clusters or contexts")
    if not current:
        raise ConfigError("current-context is not set")
    context = entry("context", current, _Context)
    cluster = entry("cluster", context.cluster, Cluster)
    user = entry("user", context.user, User) if context.user else User()
    _check_address("server", cluster.server, "https", "http")
    if cluster.proxy_url:
        _check_address("proxy-url", cluster.proxy_url, "https", "http", "socks5")
    if cluster.tls_server_name and cluster.proxy_url.startswith("socks5"):
        raise ConfigError("tls-server-name cannot be used through a socks5 proxy")
    if not user.act_as and (user.act_as_uid or user.act_as_groups or user.act_as_extra):
        raise ConfigError("as-uid, as-groups and as-user-extra need a user in `as`")
    return Config(cluster, user, context.namespace or "default")


def _check_address(name: str, text: str, *schemes: str) -> None:
    address = URL(text)
    if address.scheme not in schemes or not address.host:
        forms = " or ".join(f"{scheme}://HOST:PORT" for scheme in schemes)
        raise ConfigError(f"the cluster's {name} must be like {forms}")
