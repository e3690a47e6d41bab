"""The API server's AdmissionReview: what it asks, and the answers that can be given."""

import base64
from collections.abc import Sequence
from typing import Any

import msgspec

from moorage_shim.kube.decoding import decoder
from moorage_shim.kube.meta import Fields

Json = dict[str, Any]
Path = tuple[str | int, ...]

MAX_VALUES = 500_000
"""Decoded, each value takes up to 200 bytes, however short it is in JSON."""


class RefusalError(Exception):
    """The request is refused. The submitter reads the message."""


class Submitter(Fields):
    username: str = ""
    groups: tuple[str, ...] = ()


class _Kind(Fields):
    kind: str


class Request(Fields):
    uid: str
    kind: _Kind
    object: Json
    old_object: Json | None = None
    namespace: str = ""
    user_info: Submitter = msgspec.field(default_factory=Submitter)

    @property
    def is_creation(self) -> bool:
        return self.old_object is None


class _Review(Fields):
    request: Request


_decode = decoder(_Review)


def read_request(body: bytes) -> Request:
    """Raises ValueError if the body is no AdmissionReview."""
    if sum(map(body.count, b"{[,")) > MAX_VALUES:
        raise ValueError(f"it has more than {MAX_VALUES:,} values")
    try:
        return _decode(body).request
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None


def lookup(document: Any, path: Path) -> Any:
    """The value at `path`, or None. A mutating webhook sees objects before they are validated."""
    for step in path:
        try:
            document = document[step]
        except (LookupError, TypeError):
            return None
    return document


def entries(document: Any, path: Path) -> list[Any]:
    """The list at `path`; empty if something else is there."""
    found = lookup(document, path)
    return found if isinstance(found, list) else []


def controller_kind(document: Json) -> object:
    """The kind of the object's controller, by the object's own word; None if it names none."""
    owners = entries(document, ("metadata", "ownerReferences"))
    return next((lookup(one, ("kind",)) for one in owners if lookup(one, ("controller",))), None)


def assign(document: Json, path: Path, value: object) -> Json:
    """The JSON Patch operation that sets `path`, making the objects on the way if need be."""
    while len(path) > 1 and lookup(document, path[:-1]) is None:
        path, value = path[:-1], {path[-1]: value}
    steps = (str(step).replace("~", "~0").replace("/", "~1") for step in path)
    return {"op": "add", "path": "/" + "/".join(steps), "value": value}


def allow(request: Request, patch: Sequence[Json] = (), warnings: Sequence[str] = ()) -> Json:
    response: Json = {"allowed": True, "warnings": warnings}
    if patch:
        encoded = base64.b64encode(msgspec.json.encode(patch)).decode()
        response |= {"patchType": "JSONPatch", "patch": encoded}
    return _answer(request, response)


def refuse(request: Request, cause: str) -> Json:
    return _answer(request, {"allowed": False, "status": {"code": 403, "message": cause}})


def _answer(request: Request, response: Json) -> Json:
    return {
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": {"uid": request.uid, **response},
    }
