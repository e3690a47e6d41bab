"""The queue file inside a ConfigMap, where YuniKorn keeps it."""

from msgspec import field

from moorage_api.files import gunzip, to_text
from moorage_shim.kube.meta import Kind, Object

CONFIG_MAPS = Kind("v1", "configmaps")
# YuniKorn's chart writes its values here. The operator's own ConfigMap overrides them.
DEFAULTS_NAME = "yunikorn-defaults"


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
        return to_text(gunzip(packed, f"{name}.gz"))
    if (saved := config_map.binary_data.get(name)) is not None:
        return to_text(saved)  # kubectl puts a file here if it is not UTF-8
    return config_map.data.get(name, "")
