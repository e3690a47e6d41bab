"""Finds a control plane's programs and the tests', fetching them from conda-forge at first."""

import asyncio
import fcntl
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from moorage_api.errors import MoorageError

KUBERNETES_VERSION = "1.34"
_CONTROL_PLANE = (
    f"kubernetes-server={KUBERNETES_VERSION}",
    f"kubernetes-client={KUBERNETES_VERSION}",
    "etcd",
)
# The packages of programs that are not part of a control plane, so $KUBE_BIN need not have them.
_TOOLS = {"helm": "kubernetes-helm", "prometheus": "prometheus"}


def binary(name: str) -> Path:
    """The path of a program: in $KUBE_BIN if that is set, or else in the cache."""
    if chosen := os.environ.get("KUBE_BIN"):
        path = Path(chosen, name)
        if path.is_file():
            return path
        if name not in _TOOLS:
            raise MoorageError(f"KUBE_BIN is {chosen}, which has no {name}")
    if name in _TOOLS:
        return _environment(name, (_TOOLS[name],)) / "bin" / name
    return _environment(f"kubernetes-{KUBERNETES_VERSION}", _CONTROL_PLANE) / "bin" / name


def _environment(name: str, packages: tuple[str, ...]) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "moorage")
    prefix = cache / name
    complete = prefix / ".complete"  # An interrupted download is resumed, not trusted.
    if complete.exists():
        return prefix
    try:
        prefix.mkdir(parents=True, exist_ok=True)
        lock = (cache / ".lock").open("w")
    except OSError as error:
        raise MoorageError(f"cannot write to the cache {cache}: {error.strerror}") from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            # In a thread of its own, because the caller may be inside an event loop.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(asyncio.run, _fetch(packages, prefix, cache)).result()
            complete.touch()
    return prefix


async def _fetch(packages: tuple[str, ...], prefix: Path, cache: Path) -> None:
    import rattler

    wanted = ", ".join(packages)
    print(f"Fetching {wanted} from conda-forge into {prefix} (only once)", file=sys.stderr)
    try:
        client = rattler.Client([rattler.networking.middleware.RetryMiddleware(3)])
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache / "index", client=client, show_progress=True),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) // 2**20
        print(f"Downloading {len(records)} packages, {megabytes} MiB", file=sys.stderr)
        await rattler.install(records, prefix, cache_dir=cache / "packages", client=client)
    except Exception as error:  # rattler's errors share no base class.
        cause = str(error).strip().partition("\n")[0]
        raise MoorageError(
            f"cannot fetch {wanted} from conda-forge: {cause}; "
            "to use your own copies, set KUBE_BIN to their folder"
        ) from None
