"""Finding the API server and who to be there: a kubeconfig, or the pod's service account."""

import os
from pathlib import Path

import msgspec
import yaml
from lightkube.config.kubeconfig import SERVICE_ACCOUNT, KubeConfig, SingleConfig
from lightkube.core.exceptions import ConfigError
from yarl import URL

from moorage_api.errors import MoorageError

MAX_KUBECONFIG_BYTES = 4 << 20


def load_config(path: Path | None, account: Path = Path(SERVICE_ACCOUNT)) -> SingleConfig:
    """The current context of `path`, $KUBECONFIG, the service account or ~/.kube/config."""
    if path is not None:
        return _from_file(path)
    if listed := [Path(p) for p in os.environ.get("KUBECONFIG", "").split(os.pathsep) if p]:
        return _from_file(next((each for each in listed if each.exists()), listed[0]))
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        return _from_file(Path("~/.kube/config"))
    try:
        return _current(KubeConfig.from_service_account(account))
    except (ConfigError, KeyError, OSError) as error:
        raise MoorageError(f"cannot use the pod's service account: {error}") from None


def _from_file(path: Path) -> SingleConfig:
    path = path.expanduser()
    try:
        return _current(KubeConfig.from_dict(_read(path), fname=path.absolute()))
    except OSError as error:
        cause = error.strerror or str(error)
    except yaml.YAMLError as error:
        # The parser's own text quotes the offending line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        cause = f"not valid YAML at line {mark.line + 1}" if mark else "not YAML text"
    except KeyError as error:
        cause = f"{error} is missing"
    except (TypeError, RecursionError):
        cause = "clusters, users and contexts must be lists of named entries"
    except (ConfigError, msgspec.ValidationError) as error:
        cause = str(error)
    raise MoorageError(f"cannot use kubeconfig {path}: {cause}")


def _read(path: Path) -> dict[str, object]:
    with path.open("rb") as file:
        text = file.read(MAX_KUBECONFIG_BYTES + 1)
    if len(text) > MAX_KUBECONFIG_BYTES:
        raise ConfigError(f"it is larger than {MAX_KUBECONFIG_BYTES >> 20} MiB")
    document = next((each for each in yaml.safe_load_all(text) if each is not None), None)
    if not isinstance(document, dict):
        raise ConfigError("it has no clusters or contexts")
    # kubectl writes `users: null` and `current-context: ""` for what is not set.
    return {key: value for key, value in document.items() if value}


def _current(config: KubeConfig) -> SingleConfig:
    chosen = config.get() if config.current_context else None
    if chosen is None:
        raise ConfigError("current-context is not set")
    try:
        server = URL(chosen.cluster.server)
    except ValueError:
        server = URL()
    if server.scheme not in ("https", "http") or not server.host:
        raise ConfigError("the cluster's server must be like https://HOST:PORT")
    return chosen
