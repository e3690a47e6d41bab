"""Keeps libraries from loading what Moorage never uses."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast


@contextmanager
def hidden(module: str) -> Iterator[None]:
    """Make importing `module` fail for a while, unless it is loaded already."""
    modules = cast("dict[str, object]", sys.modules)
    modules.setdefault(module, None)
    try:
        yield
    finally:
        if modules[module] is None:
            del modules[module]


def import_aiohttp() -> None:
    """For a server that brings its own TLS contexts.

    aiohttp makes two as it loads, each with all the system's authorities: 0.1 s and 2 MiB.
    """
    before = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    try:
        importlib.import_module("aiohttp")
    finally:
        del os.environ["SSL_CERT_FILE"]
        if before is not None:
            os.environ["SSL_CERT_FILE"] = before
