"""What may name a queue, a user and a group, and how a filter tells a name from a pattern."""

import re
from collections.abc import Callable
from functools import lru_cache

QUEUE_NAME = re.compile(r"[A-Za-z0-9_:#/@-]{1,64}")
QUEUE_NAME_RULE = "use 1 to 64 letters, digits or any of _ - : # / @"
USER_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_:#/@.-]*\$?")
GROUP_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_:.-]*")
MAX_QUEUE_DEPTH = 64


def is_pattern(entry: str) -> bool:
    return any(mark in entry for mark in "^$*+?()[{}|")


@lru_cache(maxsize=1024)
def searcher(pattern: str) -> Callable[[str], object]:
    """Finds the pattern anywhere in a name. Raises ValueError if it is not valid.

    RE2 is the dialect that YuniKorn's files are written in, and no pattern can make it slow.
    """
    import re2  # Few files have a pattern, so most processes never load it.

    options = re2.Options()
    options.log_errors = False
    try:
        search: Callable[[str], object] = re2.compile(pattern, options).search
    except re2.error as error:
        cause = error.args[0]
        raise ValueError(cause.decode() if isinstance(cause, bytes) else cause) from None
    re2.purge()  # Its own cache would keep the patterns of files that were only checked.
    return search
