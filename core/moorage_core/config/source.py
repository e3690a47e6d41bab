"""From a file as it was saved to the queue document: encodings, and the ConfigMap around it."""

import base64
import codecs
import zlib
from itertools import chain

from moorage_core.config.document import Node, documents
from moorage_core.config.errors import ConfigError

MAX_BYTES = 4 * 1024 * 1024
CONFIG_MAP = "yunikorn-configs"

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(content: str | bytes) -> str:
    """The text, with no byte order mark and with plain line ends."""
    if len(content) > MAX_BYTES:
        raise ConfigError(f"the file is larger than {MAX_BYTES >> 20} MiB")
    if isinstance(content, bytes):
        encoding = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8")
        try:
            content = content.decode(encoding)
        except UnicodeDecodeError as error:
            if encoding != "utf-8":
                raise ConfigError(f"the file is not valid {encoding}: {error.reason}") from None
            # Names are ASCII, so the guess can only touch comments and descriptions.
            content = content.decode("cp1252", errors="replace")
    return content.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def queue_document(text: str) -> tuple[Node, str]:
    """The queue document and its own text, whether `text` is that or a manifest that holds it."""
    found = documents(text)
    first = next(found, Node(1))
    if not {"kind", "apiVersion"} & first.mapping().keys():
        if (second := next(found, None)) and "partitions" in second.mapping():
            raise second.error("a second queue document starts here; a file holds one")
        return first, text
    objects = [item for each in chain([first], found) for item in each["items"].entries() or [each]]
    holders = [holder for each in objects if (holder := _holder(each))]
    if not holders:
        raise first.error("the manifest has no ConfigMap with the key queues.yaml under data")
    # As in YuniKorn, yunikorn-configs overrides yunikorn-defaults.
    _, node = max(holders, key=lambda holder: holder[0] == CONFIG_MAP)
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
    unzipper = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
    try:
        content = unzipper.decompress(base64.b64decode(node.text()), MAX_BYTES + 1)
    except (ValueError, zlib.error) as error:
        raise node.error(f"{node.key} is not gzip in base64: {error}") from None
    if not unzipper.eof and len(content) <= MAX_BYTES:
        raise node.error(f"{node.key} is cut short")
    return decode(content)
