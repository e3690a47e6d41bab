"""Adding to an object while keeping its every byte.

A patch, and any JSON, spells free-form fields anew. Where those are immutable, as a claim's opaque
config is, the API server then refuses the write. Its protobuf keeps them, and needs no schema
here: fields that are appended to a message are merged into it.
"""

from google.protobuf.any_pb2 import Any

from moorage_shim.kube.client import KubeClient

PROTOBUF = "application/vnd.kubernetes.protobuf"
METADATA, STATUS = 1, 3
RESOURCE_VERSION, FINALIZERS = 6, 14
_MAGIC = b"k8s\0"


def field(number: int, *parts: bytes | str) -> bytes:
    """A string, or a message of other fields. The number must be below 16."""
    value = b"".join(each.encode() if isinstance(each, str) else each for each in parts)
    return bytes([number << 3 | 2]) + Any(value=value).SerializeToString()[1:]


async def append(client: KubeClient, path: str, subresource: str, fields: bytes) -> bytes:
    """Returns the object as JSON."""
    stored = await client.request("GET", path, accept=PROTOBUF)
    envelope = Any.FromString(stored.removeprefix(_MAGIC))  # It too has a type and then the bytes.
    envelope.value += fields
    body = _MAGIC + envelope.SerializeToString()
    return await client.request("PUT", path + subresource, body, content_type=PROTOBUF)
