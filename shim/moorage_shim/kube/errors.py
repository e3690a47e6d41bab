"""What a request to the API server can fail with."""

import msgspec

from moorage_api.errors import MoorageError


class KubeError(MoorageError):
    """Any failed request."""


class WritesStoppedError(KubeError):
    """The write was not sent, because this shim is a standby or a shadow."""


class UnreachableError(KubeError):
    """No answer came. A write may or may not have been applied."""


class ApiError(KubeError):
    """The API server answered with an error status."""

    def __init__(self, code: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason


class ForbiddenError(ApiError):
    """401 or 403."""


class NotFoundError(ApiError):
    """404: the object, or its whole kind, does not exist."""


class ConflictError(ApiError):
    """409: the object exists already, or a precondition no longer holds."""


class GoneError(ApiError):
    """410: the resource version is too old to watch or page from."""


class InvalidError(ApiError):
    """400 or 422: sending the same request again cannot help."""


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""


_BY_CODE = {
    400: InvalidError,
    401: ForbiddenError,
    403: ForbiddenError,
    404: NotFoundError,
    409: ConflictError,
    410: GoneError,
    422: InvalidError,
}


def api_error(body: bytes, code: int = 0) -> ApiError:
    """The error that a Status object describes. Proxies answer with plain text instead."""
    try:
        status = msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError:
        status = _Status(message=" ".join(body[:200].decode(errors="replace").split()))
    code = code or status.code
    return _BY_CODE.get(code, ApiError)(code, status.reason, status.message or f"HTTP {code}")
