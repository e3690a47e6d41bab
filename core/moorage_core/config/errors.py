"""What is wrong with a queue file, and where."""

from moorage_api.errors import MoorageError


class ConfigError(MoorageError):
    """Reads as `source:line: cause`. `line` is 0 when the fault is in no one line."""

    def __init__(self, cause: str, line: int = 0, source: str = "") -> None:
        where = f"{source}:{line}" if line else source
        super().__init__(f"{where}: {cause}" if source else cause)
        self.cause = cause
        self.line = line
        self.source = source
