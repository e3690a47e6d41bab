"""The error that users are meant to read."""


class MoorageError(Exception):
    """A failure whose message names the cause. Commands print it as one line, with no traceback."""
