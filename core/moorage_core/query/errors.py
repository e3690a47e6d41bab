"""How a question can fail. The servers turn these into gRPC and HTTP statuses."""

from moorage_api.errors import MoorageError


class NotFound(MoorageError):
    """Nothing has the name that was asked for."""


class BadQuery(MoorageError):
    """The question is malformed or ambiguous."""
