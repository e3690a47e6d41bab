"""One page of a listing that changes while it is read.

A token is the sort key of the last item sent, not a position, so items that come and go move no
other item onto a page that was already read.
"""

from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Generic, NamedTuple, TypeVar

import msgspec

from moorage_api.v1.query_pb2 import PageRequest
from moorage_core.query.errors import BadQuery
from moorage_core.query.slices import Sliced, batches

Item = TypeVar("Item")
Key = tuple[str, float, str]  # a partition, a rank and a name

MAX_PAGE_SIZE = 1000


class Page(NamedTuple, Generic[Item]):
    items: list[Item]
    next_token: str
    remaining: int


def page_of(
    items: Iterable[Item], key_of: Callable[[Item], Key | None], request: PageRequest
) -> Sliced[Page[Item]]:
    """An item whose key is None is left out."""
    size = min(request.size or MAX_PAGE_SIZE, MAX_PAGE_SIZE)
    after = _decode(request.token)
    best: list[tuple[Key, Item]] = []
    remaining = 0
    for batch in batches(items):
        worst = best[-1][0] if len(best) == size else None
        for item in batch:
            key = key_of(item)
            if key is not None and (after is None or key > after):
                remaining += 1
                if worst is None or key < worst:
                    best.append((key, item))
        best.sort(key=itemgetter(0))
        del best[size:]
        yield
    token = msgspec.json.encode(best[-1][0]).decode() if remaining > size else ""
    return Page([item for _, item in best], token, remaining)


def _decode(token: str) -> Key | None:
    try:
        return msgspec.json.decode(token, type=Key) if token else None
    except msgspec.DecodeError:
        raise BadQuery("the page token is not one that this core gave out") from None
