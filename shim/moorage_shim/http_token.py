"""The token that the core's HTTP port demands, made once and shared through a Secret.

It is made in the cluster, and not by the chart, so that no rendered manifest holds it.
"""

import base64
import secrets

from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import ConflictError
from moorage_shim.kube.meta import Kind

SECRETS = Kind("v1", "secrets")


async def shared_token(client: KubeClient, namespace: str, name: str) -> bytes:
    """The Secret's `token`, which is filled in if it is empty."""
    path = SECRETS.path(namespace, name)
    while True:
        secret = await client.get(path, dict)
        if stored := secret.setdefault("data", {}).get("token"):
            return base64.b64decode(stored)
        token = secrets.token_urlsafe(32).encode()
        secret["data"]["token"] = base64.b64encode(token).decode()
        try:
            await client.replace(path, secret)
        except ConflictError:
            continue  # Another replica was first.
        return token
