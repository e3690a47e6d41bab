"""Placement rules: which leaf queue an application goes to."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from moorage_api.document import shown
from moorage_api.errors import MoorageError
from moorage_core.config import RECOVERY_QUEUE, Acl, Filter, PlacementRule
from moorage_core.config.names import (
    MAX_QUEUE_DEPTH,
    QUEUE_NAME,
    QUEUE_NAME_RULE,
    is_pattern,
    searcher,
)
from moorage_core.config.values import ROOT
from moorage_core.model import Queue

FORCE_TAG = "application.create.force"
_FALLBACK = PlacementRule("fixed", value="root.default")
_NO_RULES = (PlacementRule("provided"),)


class PlacementError(MoorageError):
    """No queue takes the application."""


class _PassedOverError(Exception):
    """This rule does not place the application, but a later one may."""


@dataclass(slots=True)
class _Applicant:
    queue: str
    user: str
    groups: Collection[str]
    tags: Mapping[str, str]

    def tag(self, name: str) -> str:
        """Tag names are compared without case; `name` is in lower case."""
        return self.tags.get(name) or next(
            (value for key, value in self.tags.items() if key.lower() == name), ""
        )

    def is_forced(self) -> bool:
        return self.tag(FORCE_TAG).lower() in ("1", "t", "true")


def place(
    rules: Sequence[PlacementRule],
    root: Queue,
    queue: str,
    user: str,
    groups: Collection[str],
    tags: Mapping[str, str],
) -> str:
    """The path of the leaf, which the caller creates if it is not there. Changes nothing."""
    applicant = _Applicant(queue, user, groups, tags)
    try:
        return _first_match(rules or _NO_RULES, root, applicant)
    except PlacementError:
        # Its pods run already, so refusing it would only hide the room that they use.
        if applicant.is_forced():
            return RECOVERY_QUEUE
        raise


def _first_match(rules: Sequence[PlacementRule], root: Queue, applicant: _Applicant) -> str:
    reasons = []
    for rule in rules:
        try:
            return _admit(_names(rule, root, applicant), root, applicant)
        except _PassedOverError as reason:
            reasons.append(f"{rule.name} rule: {reason}")
    if "default" in root.children and not applicant.is_forced():
        try:
            return _admit(_names(_FALLBACK, root, applicant), root, applicant)
        except _PassedOverError as reason:
            reasons.append(str(reason))
    raise PlacementError(f"no placement rule matched ({'; '.join(reasons)})")


def _names(rule: PlacementRule, root: Queue, applicant: _Applicant) -> list[str]:
    """The names below root that a rule and its parents give."""
    if not _passes(rule.filter, applicant):
        raise _PassedOverError(f"its filter leaves out user {shown(applicant.user)}")
    given = _given(rule, applicant).lower()
    if rule.name != "user" and given.startswith(ROOT + "."):
        names = _valid(given.split(".")[1:])
    elif rule.name == "fixed" and given == ROOT:
        names = []
    else:
        own = _valid(given.split(".") if rule.name == "fixed" else [given.replace(".", "_dot_")])
        names = _parent_names(rule.parent, root, applicant) + own
    if not rule.create and _descend(root, names)[1]:
        raise _PassedOverError(f"queue {_path(names)} does not exist")
    return names


def _given(rule: PlacementRule, applicant: _Applicant) -> str:
    match rule.name:
        case "provided":
            given, lack = applicant.queue, "the application names no queue"
        case "user":
            given, lack = applicant.user, "the application has no user"
        case "tag":
            given, lack = applicant.tag(rule.value), f"the application has no tag {rule.value!r}"
        case "fixed":
            return rule.value
    if not given:
        raise _PassedOverError(lack)
    return given


def _parent_names(rule: PlacementRule | None, root: Queue, applicant: _Applicant) -> list[str]:
    if rule is None:
        return []
    names = _names(rule, root, applicant)
    queue, missing = _descend(root, names)
    if queue.is_leaf and not missing:
        raise PlacementError(f"a parent rule leads to {queue.path}, which is a leaf")
    return names


def _admit(names: list[str], root: Queue, applicant: _Applicant) -> str:
    """The path, if the applicant may use that leaf or have it created."""
    path = _path(names)
    queue, missing = _descend(root, names)
    if f"{path}.".startswith(f"{RECOVERY_QUEUE}."):
        raise _PassedOverError(f"{RECOVERY_QUEUE} is reserved")
    if queue.external:
        raise _PassedOverError(f"{queue.path} belongs to the Kueue API, and takes only Workloads")
    if not missing and not queue.is_leaf:
        raise _PassedOverError(f"{path} is not a leaf")
    if not may_submit(queue, applicant.user, applicant.groups):
        raise _PassedOverError(f"user {shown(applicant.user)} may not submit to {path}")
    if queue.draining:
        raise _PassedOverError(f"{queue.path} was removed and is draining")
    if missing and queue.is_leaf:
        raise PlacementError(f"{path} cannot be created: {queue.path} is a leaf")
    return path


def _descend(root: Queue, names: list[str]) -> tuple[Queue, bool]:
    """The deepest queue on the path that exists, and whether any of the path is missing."""
    queue = root
    for name in names:
        if name not in queue.children:
            return queue, True
        queue = queue.children[name]
    return queue, False


def _valid(names: list[str]) -> list[str]:
    if len(names) >= MAX_QUEUE_DEPTH:
        raise PlacementError(f"the queue path is deeper than {MAX_QUEUE_DEPTH} levels")
    for name in names:
        if not QUEUE_NAME.fullmatch(name):
            raise PlacementError(f"{shown(name)} is not a queue name: {QUEUE_NAME_RULE}")
    return names


def _path(names: list[str]) -> str:
    return ".".join([ROOT, *names])


def _passes(screen: Filter, applicant: _Applicant) -> bool:
    if not screen.users and not screen.groups:
        return screen.allow
    listed = _lists(screen.users, [applicant.user]) or _lists(screen.groups, applicant.groups)
    return listed == screen.allow


def _lists(entries: tuple[str, ...], names: Collection[str]) -> bool:
    if len(entries) == 1 and is_pattern(entries[0]):
        return any(map(searcher(entries[0]), names))
    return any(name in entries for name in names)


def allows(acl: Acl, user: str, groups: Collection[str]) -> bool:
    return acl.everyone or user in acl.users or not acl.groups.isdisjoint(groups)


def may_submit(queue: Queue, user: str, groups: Collection[str]) -> bool:
    """Access granted above reaches down, and a child cannot narrow it. Admins may submit."""
    return any(
        allows(acl, user, groups)
        for level in queue.lineage
        if level.config
        for acl in (level.config.submit_acl, level.config.admin_acl)
    )
