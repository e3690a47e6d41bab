"""The errors that users are meant to read."""


class MoorageError(Exception):
    """A failure whose message names the cause. Commands print it as one line, with no traceback."""


class ConfigError(MoorageError):
    """A fault in a file. Reads as `source:line: cause`; `line` is 0 when it is in no one line."""

    def __init__(self, cause: str, line: int = 0, source: str = "") -> None:
        if len(cause) > 500:  # A library's message may quote all of a huge value.
            cause = f"{cause[:300]} ... {cause[-150:]}"
        cause = cause.encode(errors="backslashreplace").decode()
        where = f"{source}:{line}" if line else source
        super().__init__(f"{where}: {cause}" if source else cause)
        self.cause = cause
        self.line = line
        self.source = source
