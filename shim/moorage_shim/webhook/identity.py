"""Records who submitted a pod, so that nobody can use another's ACLs or limits.

Controllers create most pods. So the user is written into each pod template as well, and only
trusted controllers may pass on a name that is not their own.
"""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

import msgspec

from moorage_shim.translate.yunikorn import USER_INFO, parse_user
from moorage_shim.webhook.review import (
    Json,
    Path,
    RefusalError,
    Request,
    Submitter,
    assign,
    controller_kind,
    entries,
    lookup,
)

BUILT_IN_CONTROLLERS = ("system:kube-controller-manager", "system:serviceaccount:kube-system:*")

_ANNOTATION: Path = ("metadata", "annotations", USER_INFO)
_TEMPLATE: Path = ("spec", "template")
_SCHEDULER: Path = ("spec", "schedulerName")
_RUN_BY_HAND: Path = ("metadata", "annotations", "cronjob.kubernetes.io/instantiate")
_MAX_OBJECT_BYTES = 3 << 20  # The API server's own limit.


def record_submitter(request: Request, trusted_users: Sequence[str]) -> Iterator[Json]:
    """Yield the patch that names the submitter, or raise `RefusalError` for a false claim."""
    submitter = request.user_info
    trusted = any(fnmatchcase(submitter.username, pattern) for pattern in trusted_users)
    own, templates = _describe(submitter), _templates(request)
    if len(own) * len(templates) > _MAX_OBJECT_BYTES:
        raise RefusalError(f"there are too many pod templates to give each a {USER_INFO}")
    for template in templates:
        path = template + _ANNOTATION
        claimed, earlier = lookup(request.object, path), lookup(request.old_object, path)
        if claimed is not None:
            if claimed == earlier or trusted or _is_own(claimed, submitter):
                continue
            if not _is_run_by_hand(request):
                raise RefusalError(_why_refused(request))
            yield assign(request.object, path, own)
        elif isinstance(earlier, str):
            # `kubectl replace` sends the manifest as it was before this webhook saw it.
            yield assign(request.object, path, earlier)
        elif _comes_to_moorage(request, template) and not (trusted and template):
            # A controller's own templates are left alone: a Deployment would not recognise a
            # ReplicaSet whose template differs from its own.
            yield assign(request.object, path, own)


def _is_run_by_hand(request: Request) -> bool:
    """`kubectl create job --from=cronjob/...` copies the name of the CronJob's author.

    Anyone can set this mark, and gains nothing by it: the Job is then the submitter's own.
    """
    marked = lookup(request.object, _RUN_BY_HAND) == "manual"
    return marked and request.is_creation and request.kind.kind == "Job"


def _comes_to_moorage(request: Request, template: Path) -> bool:
    """A template that named another scheduler at first has no user, and its pods would be the
    controller's, outside every limit on the person who wrote it.
    """
    path = template + _SCHEDULER
    return request.is_creation or lookup(request.object, path) != lookup(request.old_object, path)


def _templates(request: Request) -> list[Path]:
    """Where the object holds a pod, or the templates of its pods."""
    paths: list[Path]
    match request.kind.kind:
        case "Pod":
            return [()]
        case "CronJob":
            paths = [("spec", "jobTemplate", *_TEMPLATE)]
        case "JobSet":
            count = len(entries(request.object, ("spec", "replicatedJobs")))
            paths = [("spec", "replicatedJobs", n, "template", *_TEMPLATE) for n in range(count)]
        case _:
            paths = [_TEMPLATE]
    return [path for path in paths if isinstance(lookup(request.object, path), dict)]


def _is_own(claimed: object, submitter: Submitter) -> bool:
    if not isinstance(claimed, str):
        return False
    # Read as the shim will read it, so that the two cannot take the same text differently; but
    # past its cache, which would keep whatever anyone sent here.
    user, groups = parse_user.__wrapped__(claimed)
    return user == submitter.username and set(groups) <= set(submitter.groups)


def _why_refused(request: Request) -> str:
    name = request.user_info.username
    cure = "remove it and Moorage will fill it in"
    if controller_kind(request.object) and name.startswith("system:serviceaccount:"):
        cure = "if that is a controller, add it to the chart's webhook.trustedUsers"
    return f"the annotation {USER_INFO} names a user or group other than {name}'s own; {cure}"


def _describe(submitter: Submitter) -> str:
    return msgspec.json.encode({"user": submitter.username, "groups": submitter.groups}).decode()
