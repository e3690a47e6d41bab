"""Messages as plain data, for JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf.message import Message


def plain(value: Any) -> Any:
    """A message as dicts and lists under the proto's field names.

    Protobuf's own JSON writes 64-bit integers as strings and leaves out zeros, which makes
    `jq` users convert every amount. Here every field is present, and an unset message is None.
    """
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Message):
        return {
            field.name: None
            if field.has_presence and not value.HasField(field.name)
            else plain(getattr(value, field.name))
            for field in value.DESCRIPTOR.fields
        }
    if isinstance(value, Mapping):
        return {key: plain(value[key]) for key in sorted(value)}
    if isinstance(value, Sequence):
        return [plain(item) for item in value]
    raise TypeError(f"{type(value).__name__} is not part of a message")
