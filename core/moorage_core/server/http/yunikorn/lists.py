"""JSON written a piece at a time. One application may have 100,000 allocations."""

from collections.abc import Iterable, Iterator

from msgspec.json import encode

from moorage_core.server.http.yunikorn.fields import Fields

Pieces = Iterator[bytes]


def array(items: Iterable[Pieces]) -> Pieces:
    yield b"["
    for index, pieces in enumerate(items):
        yield b"," if index else b""
        yield from pieces
    yield b"]"


def with_lists(fields: Fields, **lists: Iterable[Fields | None]) -> Pieces:
    """An object with some fields, and lists that are left out if they are empty.

    A None in a list stands for an item that was passed over, and gives the engine a turn.
    """
    yield encode(fields).removesuffix(b"}")
    for name, items in lists.items():
        lead = b"," + encode(name) + b":["
        for item in items:
            if item is None:
                yield b""
            else:
                yield lead + encode(item)
                lead = b","
        yield b"]" if lead == b"," else b""
    yield b"}"
