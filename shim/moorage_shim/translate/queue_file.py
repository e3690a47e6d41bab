"""The queue file inside a ConfigMap, where YuniKorn keeps it, and in Moorage's copy of that."""

from typing import NamedTuple

from msgspec import field

from moorage_api.files import gunzip, to_text
from moorage_shim.kube.meta import Kind, Object

CONFIG_MAPS = Kind("v1", "configmaps")
# YuniKorn's chart writes its values here. The operator's own ConfigMap overrides them.
DEFAULTS_NAME = "yunikorn-defaults"
FORMAT, _SOURCE = "moorage.io/format-version", "moorage.io/source"
_COPY_KEY = "queues.yaml"


class ConfigMap(Object):
    data: dict[str, str] = field(default_factory=dict)
    binary_data: dict[str, bytes] = field(default_factory=dict)


class SavedFile(NamedTuple):
    """The bytes as a ConfigMap held them. So they fit in another, however long the text is."""

    source: str
    content: bytes
    packed: bool = False

    def text(self) -> str:
        return to_text(gunzip(self.content, self.source) if self.packed else self.content)


def file_name(config_map: ConfigMap) -> str:
    """`queues.yaml`, unless the ConfigMap names another policy group."""
    return f"{config_map.data.get('service.policyGroup') or 'queues'}.yaml"


def file_in(config_map: ConfigMap) -> SavedFile | None:
    """That file, which may be compressed as `.gz`. A blank one counts as none."""
    name = file_name(config_map)
    source = f"{config_map.metadata.key}:{name}"
    if packed := config_map.binary_data.get(f"{name}.gz"):
        return SavedFile(source, packed, packed=True)
    # kubectl puts a file in binaryData if it is not UTF-8.
    content = config_map.binary_data.get(name) or config_map.data.get(name, "").encode()
    return SavedFile(source, content) if content.strip() else None


def queue_file(config_map: ConfigMap) -> str:
    """The text of that file; empty if there is none."""
    return file.text() if (file := file_in(config_map)) else ""


def copy_name(config_map: str) -> str:
    return f"{config_map}-last-good"


def copy_manifest(name: str, file: SavedFile) -> dict[str, object]:
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "annotations": {FORMAT: "1", _SOURCE: file.source}},
        "binaryData": {_COPY_KEY + ".gz" * file.packed: file.content},
    }


def file_in_copy(copy: ConfigMap) -> SavedFile | None:
    """None if it was not written by `copy_manifest`, as when a later release wrote it."""
    notes, file = copy.metadata.annotations, file_in(copy)
    if file is None or notes.get(FORMAT) != "1":
        return None
    return file._replace(source=notes.get(_SOURCE, file.source))
