"""What all Kubernetes objects share: metadata, conditions, times and API paths."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from sys import intern

import msgspec

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class Fields(msgspec.Struct, rename="camel", gc=False, omit_defaults=True):
    """Base of the decoded structs: snake_case here, camelCase in JSON, unknown fields skipped.

    They are kept from the garbage collector, so they must never be part of a reference cycle.
    """


class OwnerReference(Fields):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Meta(Fields):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.namespace = intern(self.namespace)
        self.creation_timestamp = self.creation_timestamp and intern(self.creation_timestamp)
        # A second copy of the whole object, which nothing here reads.
        self.annotations.pop(_LAST_APPLIED, None)

    @property
    def key(self) -> str:
        """`namespace/name`, or the bare name of a cluster-wide object."""
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class Object(Fields):
    """Anything that can be watched."""

    metadata: Meta = msgspec.field(default_factory=Meta)


class Condition(Fields):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None
    observed_generation: int = 0


@dataclass(frozen=True, slots=True)
class Kind:
    """A collection in the API, such as `Kind("batch/v1", "jobs")`."""

    api_version: str
    plural: str

    def path(self, namespace: str = "", name: str = "") -> str:
        root = "/apis/" if "/" in self.api_version else "/api/"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{root}{self.api_version}{scope}/{self.plural}" + (f"/{name}" if name else "")

    def path_of(self, meta: Meta) -> str:
        return self.path(meta.namespace, meta.name)


@lru_cache(maxsize=1024)
def parse_time(text: str | None) -> float:
    """Seconds since the epoch; 0 for a time that is not set."""
    return datetime.fromisoformat(text).timestamp() if text else 0.0


def format_time(seconds: float, *, micro: bool = False) -> str:
    """The API's Time, or its MicroTime."""
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="microseconds" if micro else "seconds").replace("+00:00", "Z")
