"""The one way in which a user's file is read: up to a limit, and as text however it was saved."""

import gzip
import io
import zlib
from pathlib import Path

from moorage_api.errors import ConfigError

MAX_BYTES = 4 << 20


def read_text(path: str | Path, limit: int = MAX_BYTES) -> str:
    return to_text(read_bytes(path, limit))


def read_bytes(path: str | Path, limit: int = MAX_BYTES) -> bytes:
    """A pipe or a device has no size to ask for, so one byte too many is what shows the excess."""
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}", source=str(path)) from None
    check_size(len(data), limit, str(path))
    return data


def gunzip(data: bytes, source: str = "") -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            unpacked = file.read(MAX_BYTES + 1)
    except EOFError:
        raise ConfigError("the gzip data is cut short", source=source) from None
    except (OSError, zlib.error):
        raise ConfigError("not gzip data", source=source) from None
    check_size(len(unpacked), MAX_BYTES, source)
    return unpacked


def check_size(size: int, limit: int = MAX_BYTES, source: str = "") -> None:
    if size > limit:
        most = f"{limit >> 20} MiB" if limit >> 20 else f"{limit} bytes"
        raise ConfigError(f"the file is larger than {most}", source=source)


def to_text(data: bytes) -> str:
    """A byte order mark decides, and is dropped. Without one: UTF-8, else Windows-1252."""
    if data.isascii():
        return data.decode()  # So a server seldom loads the library, which takes 4 MiB.
    from bs4.dammit import UnicodeDammit

    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
