"""Opens the record in a cluster."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from moorage_api.errors import MoorageError
from moorage_shim.kube.client import KubeClient
from moorage_shim.record.store import Store, Stored


@asynccontextmanager
async def opened(
    kubeconfig: Path | None, namespace: str, name: str
) -> AsyncIterator[tuple[KubeClient, Store, Stored]]:
    for option, text in (("--namespace", namespace or "a"), ("--usage-record", name)):
        if not re.fullmatch(r"[a-z0-9][-a-z0-9.]{0,252}", text):
            raise MoorageError(f"{option} {text!r}: use lower-case letters, digits, '-' and '.'")
    async with KubeClient.from_kubeconfig(kubeconfig) as client:
        namespace = namespace or client.config.namespace
        store = Store(client, namespace, name)
        if (stored := await store.head()) is None:
            raise MoorageError(
                f"there is no ConfigMap {namespace}/{name}: give Moorage's namespace with "
                "--namespace. The record begins when the first pod runs"
            )
        yield client, store, stored
