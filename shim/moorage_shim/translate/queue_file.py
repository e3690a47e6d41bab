"""The queue file inside a ConfigMap, where YuniKorn keeps it."""

import zlib

from msgspec import field

from moorage_api.errors import MoorageError
from moorage_shim.kube.meta import Kind, Object

CONFIG_MAPS = Kind("v1", "configmaps")
# YuniKorn's chart writes its values here. The operator's own ConfigMap overrides them.
DEFAULTS_NAME = "yunikorn-defaults"
MAX_UNPACKED_BYTES = 16 << 20


class ConfigMap(Object):
    data: dict[str, str] = field(default_factory=dict)
    binary_data: dict[str, bytes] = field(default_factory=dict)


def file_name(config_map: ConfigMap) -> str:
    """`queues.yaml`, unless the ConfigMap names another policy group."""
    return f"{config_map.data.get('service.policyGroup') or 'queues'}.yaml"


def queue_file(config_map: ConfigMap) -> str:
    """The text of that file, which may be compressed as `.gz`; empty if there is none."""
    name = file_name(config_map)
    if (packed := config_map.binary_data.get(f"{name}.gz")) is not None:
        return _decode(name, _unpack(name, packed))
    if (saved := config_map.binary_data.get(name)) is not None:
        return _decode(name, saved)  # kubectl puts a file here if it is not UTF-8
    return config_map.data.get(name, "")


def _unpack(name: str, packed: bytes) -> bytes:
    stream = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
    try:
        unpacked = stream.decompress(packed, MAX_UNPACKED_BYTES)
    except zlib.error:
        raise MoorageError(f"{name}.gz is not gzip data") from None
    if not stream.eof:
        limit = f"{MAX_UNPACKED_BYTES >> 20} MiB"
        raise MoorageError(f"{name}.gz is cut short, or unpacks to more than {limit}")
    return unpacked


def _decode(name: str, saved: bytes) -> str:
    try:
        return saved.decode("utf-16" if saved[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        raise MoorageError(f"{name} is neither UTF-8 nor UTF-16 text") from None
