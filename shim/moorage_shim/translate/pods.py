"""A pod as an ask, and the application that it asks to be part of."""

import hashlib
from typing import NamedTuple

from moorage_api.duration import duration_or_seconds
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_shim.kube.meta import parse_time
from moorage_shim.kube.objects import Pod
from moorage_shim.translate import yunikorn
from moorage_shim.translate.pod_groups import GroupRef, group_ref
from moorage_shim.translate.submission import MAX_RUNTIME, Submission, submission

MOVABLE = "moorage.io/movable"
FORCE_TAG = "application.create.force"
_GENERATED = "-autogen"


class Owner(NamedTuple):
    kind: str
    name: str


class ApplicationKey(NamedTuple):
    """Which pods are one application. Pods of two namespaces never are."""

    namespace: str
    #: The ID that YuniKorn would give it.
    name: str
    group: GroupRef | None = None
    generated: bool = False
    #: Divides the pods of a generated ID.
    owner: Owner | None = None

    @property
    def id(self) -> str:
        if self.owner is None:
            return self.name
        suffix = self.name.rpartition(_GENERATED)[2]
        return f"{self.owner.kind.lower()}/{self.namespace}/{self.owner.name}{suffix}"


def application_key(pod: Pod, submitted: Submission | None = None) -> ApplicationKey:
    """`submitted` saves reading it from the pod again."""
    namespace, submitted = pod.metadata.namespace, submitted or submission(pod)
    if group := group_ref(pod, submitted.pod_group):
        return ApplicationKey(namespace, group.full_name, group)
    if submitted.application:
        return ApplicationKey(namespace, submitted.application)
    name = f"{pod.spec.scheduler_name}-{namespace}{_GENERATED}"
    # Unrelated pods share an application only if that gives each its own queue and user.
    asked = submitted.queue, *yunikorn.parse_user(submitted.user_info)
    if asked != ("", yunikorn.DEFAULT_USER, ()):
        name += "-" + hashlib.blake2b(repr(asked).encode(), digest_size=6).hexdigest()
    return ApplicationKey(namespace, name, generated=True)


def application_message(
    name: str, key: ApplicationKey, submitted: Submission, created: float, tags: dict[str, str]
) -> pb.Application:
    """The first pod of an application speaks for all of it."""
    user, groups = yunikorn.parse_user(submitted.user_info)
    return pb.Application(
        id=name,
        queue=submitted.queue,
        user=user,
        groups=groups or (user,),  # as in YuniKorn, so that a limit on every group applies
        tags=tags,
        created=created,
        counts_as=key.name if key.generated else "",
        kind=key.owner.kind if key.owner else "",
        name=f"{key.namespace}/{key.owner.name}" if key.owner else "",
    )


def max_runtime(pod: Pod, *, running: bool = False) -> float:
    """The tightest limit that the pod declares; 0 if it has none."""
    return _limit(pod, pod.metadata.annotations.get(MAX_RUNTIME), running)


def first_max_runtime(pod: Pod) -> float:
    """The limit that a running pod began with."""
    text = submission(pod).max_runtime
    return max_runtime(pod, running=True) if text is None else _limit(pod, text, True)


def _limit(pod: Pod, text: str | None, running: bool) -> float:
    deadline = pod.spec.active_deadline_seconds
    if text is None:
        return deadline
    try:
        declared = duration_or_seconds(text.strip())
    except ValueError as error:
        if running or pod.spec.node_name:
            return deadline
        cause = f"the annotation {MAX_RUNTIME} is {text[:63]!r}: {error}"
        raise yunikorn.AnnotationError(cause) from None
    return min(declared, deadline) if declared and deadline else declared or deadline


def movable(pod: Pod, *, running: bool = False) -> pb.Ask.Movable.ValueType:
    """Nothing would make a pod with no controller again, so it is never moved."""
    text = pod.metadata.annotations.get(MOVABLE)
    if text is not None and text not in ("true", "false") and not running:
        cause = f'the annotation {MOVABLE} is {text[:63]!r}: write "true" or "false"'
        raise yunikorn.AnnotationError(cause)
    if not (pod.metadata.owner_references and pod.metadata.controller):
        return pb.Ask.MOVABLE_NO
    if text is None:
        return pb.Ask.MOVABLE_UNSPECIFIED
    return pb.Ask.MOVABLE_YES if text == "true" else pb.Ask.MOVABLE_NO


def bind_time(pod: Pod) -> float:
    """A pod that was created with its node has no PodScheduled condition until it starts."""
    scheduled = pod.status.condition("PodScheduled")
    since = scheduled.last_transition_time if scheduled and scheduled.status == "True" else None
    return max(parse_time(since or pod.metadata.creation_timestamp), 0)


def ask_message(
    pod: Pod, application: str, shape: int, labels: dict[str, str] | None = None
) -> pb.Ask:
    """What can be read from the pod alone. The caller adds where it runs, and its role."""
    meta, spec = pod.metadata, pod.spec
    return pb.Ask(
        key=meta.uid,
        application=application,
        shape=shape,
        priority=spec.priority,
        created=parse_time(meta.creation_timestamp),
        namespace=meta.namespace,
        name=meta.name,
        labels=meta.labels if labels is None else labels,
        terminating=bool(meta.deletion_timestamp),
        grace=max(spec.termination_grace_period_seconds, 0),
        may_preempt=spec.preemption_policy != "Never",
        nominated_node="" if spec.node_name else pod.status.nominated_node_name,
    )
