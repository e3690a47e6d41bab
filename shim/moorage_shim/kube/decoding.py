"""Decoding what the API server sends, however deeply one object in it nests."""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

T = TypeVar("T")

MAX_DEPTH = 100
# A string that never ends must match too, or each quote in it would start the search again.
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|([\[{])|([\]}])')


def decoder(shape: type[T]) -> Callable[[bytes | msgspec.Raw], T]:
    """Raises `msgspec.DecodeError`, and never `RecursionError`.

    The API server stores 10,000 levels in any object's `managedFields`, and in a custom
    resource's free-form fields. The decoder cannot even skip that many, so one such object would
    hide its whole page. No field that is read lies so deep.
    """
    decode = msgspec.json.Decoder(shape).decode

    def decode_any_depth(text: bytes | msgspec.Raw) -> T:
        try:
            return decode(text)
        except RecursionError:
            return decode(_shallow(bytes(text)))

    return decode_any_depth


def _shallow(text: bytes) -> bytes:
    """The same JSON, with null for every list and object below `MAX_DEPTH`."""
    kept, depth, start = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[1]:
            depth += 1
            if depth == MAX_DEPTH:
                kept += [text[start : token.start()], b"null"]
                start = len(text)
        elif token[2]:
            if depth == MAX_DEPTH:
                start = token.end()
            depth -= 1
    return b"".join([*kept, text[start:]])
