"""Finds the queue document in a file, which may be the ConfigMap around it."""

import base64

from moorage_api.document import Node, decode, documents, objects
from moorage_api.errors import ConfigError
from moorage_api.files import gunzip

CONFIG_MAP = "yunikorn-configs"


def queue_document(text: str) -> tuple[Node, str]:
    """The queue document and its own text, whether `text` is that or a manifest that holds it."""
    found = documents(text)
    first = next(found, Node(1))
    if "queues.yaml" in first.mapping():  # the ConfigMap's data alone
        return _inside(first["queues.yaml"])
    if not {"kind", "apiVersion"} & first.mapping().keys():
        if (second := next(found, None)) and "partitions" in second.mapping():
            raise second.error("a second queue document starts here; a file holds one")
        return first, text
    holders = [holder for each in objects(text) if (holder := _holder(each))]
    if not holders:
        raise first.error("the manifest has no ConfigMap with the key queues.yaml under data")
    # As in YuniKorn, yunikorn-configs overrides yunikorn-defaults.
    _, node = max(holders, key=lambda holder: holder[0] == CONFIG_MAP)
    return _inside(node)


def has_queue_config_map(text: str) -> bool:
    return any(map(_holder, objects(text)))


def _inside(node: Node) -> tuple[Node, str]:
    inner = _unzip(node) if node.key.endswith(".gz") else decode(node.text())
    keeps_lines = node.style == "|" and not node.key.endswith(".gz")
    inner_documents = documents(inner, node.line + keeps_lines, pinned=not keeps_lines)
    return next(inner_documents, Node(node.line)), inner


def _holder(manifest: Node) -> tuple[str, Node] | None:
    """A ConfigMap's name, and its entry that holds the queue file."""
    if manifest["kind"].text() != "ConfigMap":
        return None
    key = (manifest["data"]["service.policyGroup"].text() or "queues") + ".yaml"
    node = manifest["binaryData"].mapping().get(key + ".gz") or manifest["data"].mapping().get(key)
    return (manifest["metadata"]["name"].text(), node) if node else None


def _unzip(node: Node) -> str:
    try:
        return decode(gunzip(base64.b64decode(node.text())))
    except (ValueError, ConfigError) as error:
        raise node.error(f"{node.key} must be gzip in base64: {error}") from None
