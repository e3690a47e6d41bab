"""Records who submitted a pod, so that nobody can use another's ACLs or limits.

Controllers create most pods. So the user is written into each pod template as well, and only
trusted controllers may pass on a name that is not their own.
"""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

import msgspec

from moorage_shim.translate.yunikorn import USER_INFO, parse_user
from moorage_shim.webhook.review import Json, Path, RefusalError, Request, Submitter, assign, lookup

BUILT_IN_CONTROLLERS = ("system:kube-controller-manager", "system:serviceaccount:kube-system:*")

_ANNOTATION: Path = ("metadata", "annotations", USER_INFO)
_TEMPLATE: Path = ("spec", "template")


def record_submitter(request: Request, trusted_users: Sequence[str]) -> Iterator[Json]:
    """Yield the patch that names the submitter, or raise `RefusalError` for a false claim."""
    submitter = request.user_info
    trusted = any(fnmatchcase(submitter.username, pattern) for pattern in trusted_users)
    for template in _templates(request):
        path = template + _ANNOTATION
        claimed, earlier = lookup(request.object, path), lookup(request.old_object, path)
        if claimed is not None:
            if claimed != earlier and not trusted:
                _check_claim(str(claimed), submitter)
        elif earlier is not None:
            # `kubectl replace` sends the manifest as it was before this webhook saw it.
            yield assign(request.object, path, earlier)
        elif request.is_creation and not (trusted and template):
            # A controller's own templates are left alone: a Deployment would not recognise a
            # ReplicaSet whose template differs from its own.
            yield assign(request.object, path, _describe(submitter))


def _templates(request: Request) -> list[Path]:
    """Where the object holds a pod, or the templates of its pods."""
    paths: list[Path]
    match request.kind.kind:
        case "Pod":
            return [()]
        case "CronJob":
            paths = [("spec", "jobTemplate", *_TEMPLATE)]
        case "JobSet":
            jobs = lookup(request.object, ("spec", "replicatedJobs"))
            count = len(jobs) if isinstance(jobs, list) else 0
            paths = [("spec", "replicatedJobs", n, "template", *_TEMPLATE) for n in range(count)]
        case _:
            paths = [_TEMPLATE]
    return [path for path in paths if isinstance(lookup(request.object, path), dict)]


def _check_claim(claimed: str, submitter: Submitter) -> None:
    # Read as the shim will read it, so that the two cannot take the same text differently.
    user, groups = parse_user(claimed)
    if user != submitter.username or not set(groups) <= set(submitter.groups):
        raise RefusalError(
            f"the annotation {USER_INFO} names a user or group other than "
            f"{submitter.username}'s own; remove it and Moorage will fill it in"
        )


def _describe(submitter: Submitter) -> str:
    return msgspec.json.encode({"user": submitter.username, "groups": submitter.groups}).decode()
