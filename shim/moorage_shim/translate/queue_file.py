"""The queue file inside a ConfigMap, where YuniKorn keeps it."""

import zlib

from msgspec import field

from moorage_api.errors import MoorageError
from moorage_shim.kube.meta import Kind, Object

CONFIG_MAPS = Kind("v1", "configmaps")
# YuniKorn's chart writes its values here. The operator's own ConfigMap overrides them.
DEFAULTS_NAME = "yunikorn-defaults"
KEY = "queues.yaml"
MAX_UNPACKED_BYTES = 16 << 20


class ConfigMap(Object):
    data: dict[str, str] = field(default_factory=dict)
    binary_data: dict[str, bytes] = field(default_factory=dict)


def queue_file(config_map: ConfigMap) -> str:
    """The text of `queues.yaml` or `queues.yaml.gz`; empty if there is neither."""
    if (packed := config_map.binary_data.get(f"{KEY}.gz")) is not None:
        return _decode(_unpack(packed))
    if (saved := config_map.binary_data.get(KEY)) is not None:
        return _decode(saved)  # kubectl puts a file here if it is not UTF-8
    return config_map.data.get(KEY, "")


def _unpack(packed: bytes) -> bytes:
    stream = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
    try:
        unpacked = stream.decompress(packed, MAX_UNPACKED_BYTES)
    except zlib.error:
        raise MoorageError(f"{KEY}.gz is not gzip data") from None
    if not stream.eof:
        limit = f"{MAX_UNPACKED_BYTES >> 20} MiB"
        raise MoorageError(f"{KEY}.gz is cut short, or unpacks to more than {limit}")
    return unpacked


def _decode(saved: bytes) -> str:
    try:
        return saved.decode("utf-16" if saved[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        raise MoorageError(f"{KEY} is neither UTF-8 nor UTF-16 text") from None
