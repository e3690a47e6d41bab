"""Follows the queue file as it changes. A change is applied whole, or reported and left out."""

from collections.abc import Callable
from pathlib import Path

import anyio
import structlog

from moorage_api.files import read_bytes
from moorage_core.config import Config, ConfigError
from moorage_core.config.parse import parse_file

log = structlog.get_logger(__name__)


async def watch_file(
    path: Path,
    apply: Callable[[Config], None],
    *,
    loaded: Config | None = None,
    refuse: Callable[[ConfigError], None] = lambda error: None,
    interval: float = 0.5,
) -> None:
    """Calls `apply` with each new valid version, and `refuse` once for each bad one, for ever.

    It polls by name, which also follows an editor's rename and the symlink swap of a mounted
    ConfigMap. `loaded` is the version in force, which is not applied a second time.
    """
    in_force = loaded.checksum if loaded else None
    previous: bytes | str | None = None
    handled: bytes | str | None = None
    while True:
        content = await anyio.to_thread.run_sync(_content, path)
        # Half a file is often valid YAML, so act only on what two reads in a row agree on.
        if content == previous and content != handled:
            handled = content
            try:
                config = await anyio.to_thread.run_sync(_parse, content, path)
            except ConfigError as error:
                log.error("queue file refused; the old one stays in force", cause=str(error))
                refuse(error)
                in_force = None  # Putting the old text back is news too: it ends the fault.
            else:
                if config.checksum != in_force:
                    in_force = config.checksum
                    apply(config)
                    log.info("queue file reloaded", path=str(path), checksum=config.checksum)
                    for warning in config.warnings:
                        log.warning("queue file warning", cause=warning)
        previous = content
        await anyio.sleep(interval)


def _content(path: Path) -> bytes | str:
    """The file's bytes, or why it cannot be read."""
    try:
        return read_bytes(path)
    except ConfigError as error:
        return error.cause


def _parse(content: bytes | str, path: Path) -> Config:
    if isinstance(content, str):
        raise ConfigError(content, source=str(path))
    return parse_file(content, str(path))
