"""How the engine refuses one command."""

from moorage_api.errors import MoorageError


class Refusal(MoorageError):
    """Raised before anything has changed. It becomes a `Rejected` decision."""
