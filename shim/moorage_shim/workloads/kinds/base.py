"""What the lifecycle needs to know of a kind of job that Moorage suspends and starts itself."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from moorage_api.errors import MoorageError
from moorage_shim.kube.meta import Kind, Meta, Object, OwnerReference
from moorage_shim.translate.topology import notes_in
from moorage_shim.workloads.api.conditions import Conditions
from moorage_shim.workloads.api.workload import Json
from moorage_shim.workloads.kinds.access import Access


class JobError(MoorageError):
    """The job cannot go on until its owner or an administrator changes something."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Part(NamedTuple):
    """One pod template of a job, which becomes one pod set."""

    name: str
    pods: int
    #: As its pods will have it, with any container that the job's controller adds.
    template: Json
    #: Where the template is in the job, as a JSON pointer.
    pointer: str
    min_pods: int = 0
    #: What the job's controller adds to the pods. Their affinity terms may select these.
    labels: Json | None = None
    #: Those that bear on topology, from wherever the job has them.
    annotations: Json | None = None
    #: The label that numbers its pods; and, in a JobSet, how many Jobs they are divided among.
    index_label: str = ""
    jobs: int = 0


class Outcome(NamedTuple):
    succeeded: bool
    message: str


class Claim(NamedTuple):
    """What a pod says of itself: the name or UID of its owner, and its pod set."""

    owner: str
    pod_set: str


class Owner(NamedTuple):
    """What pods and Workloads are matched by."""

    namespace: str
    kind: str
    name_or_uid: str


def names_of(namespace: str, kind: str, job: Meta | OwnerReference) -> set[Owner]:
    return {Owner(namespace, kind, job.uid), Owner(namespace, kind, job.name)}


class Children(NamedTuple):
    """The jobs, of one template each, that a larger job keeps while it is suspended."""

    kind: type["QueuedJob"]
    label: str


#: The objects of each kind that jobs refer to, by `Meta.key`.
Referenced = Mapping[Kind, Mapping[str, Object]]


class QueuedJob(Object):
    """A job that can be suspended. Subclass it and list the class in `kinds.JOB_KINDS`."""

    KIND: ClassVar[str]
    API: ClassVar[Kind]
    #: Where the field is that keeps it from running.
    SUSPEND: ClassVar[tuple[str, ...]] = ("spec", "suspend")
    #: Other kinds that its pod sets depend on, and how to decode them. See `resolve`.
    REFERS_TO: ClassVar[Mapping[Kind, type[Object]]] = {}
    #: Whether its templates may be restored while it is still stopping.
    EDITED_WHILE_ACTIVE: ClassVar[bool] = True

    @classmethod
    def access(cls) -> list[Access]:
        return [Access(cls.API, ("get", "patch"), queued=True), *map(Access, cls.REFERS_TO)]

    @classmethod
    def claim_of(cls, pod: Meta) -> Claim | None:
        """Recognise a pod of this kind of job."""
        raise NotImplementedError

    def runs_through(self) -> tuple[str, str] | None:
        """The kind and name of a job that it has made, whose pods name only that one."""
        return None

    def resolve(self, referenced: Referenced, earlier: "QueuedJob | None") -> None:
        """Called for each new version of it, and when an object of `REFERS_TO` changes."""

    def needs_quota(self) -> bool:
        """If not, it is left alone, whatever its labels."""
        return True

    def fault(self) -> str:
        """Why it cannot be started as it is; empty if it can."""
        return ""

    def parts(self) -> list[Part]:
        raise NotImplementedError

    def edits(self, templates: dict[str, Json]) -> Json:
        """By JSON pointer, the values that give its parts these templates."""
        return {part.pointer: templates[part.name] for part in self.parts()}

    def topology_notes(self) -> dict[str, str]:
        """The topology annotations that are on the job rather than on its templates."""
        return notes_in(self.metadata.annotations)

    def priority_class(self) -> str:
        specs = (part.template.get("spec") or {} for part in self.parts())
        return next(filter(None, (spec.get("priorityClassName") for spec in specs)), "")

    def is_suspended(self) -> bool:
        raise NotImplementedError

    def is_active(self) -> bool:
        """Whether its controller still counts anything as running."""
        raise NotImplementedError

    def is_ready(self) -> bool:
        raise NotImplementedError

    def outcome(self) -> Outcome | None:
        raise NotImplementedError

    def pays_for_leftovers(self) -> bool:
        """Whether pods that still run once it has an outcome keep their part of its quota."""
        return True

    def remaining(self) -> dict[str, int]:
        """By pod set, the pods that have yet to do their work. Quota for any more is given back."""
        return {}

    def deadline(self) -> int:
        """The most seconds that it can run once started; 0 if there is no limit."""
        return 0

    def status_reset(self) -> Json:
        """A change of status that must come before its templates can be edited."""
        return {}

    def resized(self, pods: int) -> Json:
        """The spec fields that make a job with `min_pods` run this many."""
        return {}

    def children(self) -> Children | None:
        return None

    def part_of(self, child: Meta) -> str:
        """The name of the part that a child was made from; empty if it is another job's."""
        raise NotImplementedError


def nested(path: tuple[str, ...], value: object) -> Json:
    """An object that has only this value, at this path."""
    return {path[0]: nested(path[1:], value) if path[1:] else value}


def outcome_of(status: Conditions, success: str) -> Outcome | None:
    if ended := status.true(success) or status.true("Failed"):
        return Outcome(ended.type == success, ended.message)
    return None
