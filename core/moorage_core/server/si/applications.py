"""The application stream's requests as commands."""

import re

from moorage_api.si import si_pb2 as si
from moorage_core.engine.commands import AddApplication, PlaceholderSpec, RemoveApplication
from moorage_core.model import amounts_of
from moorage_core.quota.queue_file.placement_rules import FORCE_TAG
from moorage_core.server.duplex import BadItem, shared_keys
from moorage_core.server.si.allocations import seconds_in
from moorage_core.server.si.manager import Manager
from moorage_core.server.si.resources import resource_of

DEFAULT_PLACEHOLDER_TIMEOUT = 15 * 60.0
CREATION_TAG = "yunikorn.apache.org/creationtime"

_USER_NAME = re.compile(r"[_a-zA-Z][a-zA-Z0-9:#/_.@-]*\$?")


def add_application(manager: Manager, app: si.AddApplicationRequest, now: float) -> None:
    partition = manager.partition(app.partitionName)
    tags = shared_keys(app.tags)
    caseless = {key.lower(): value for key, value in tags.items()}
    user, groups = _identity(app.ugi, caseless.get(FORCE_TAG, "").lower() in ("1", "t", "true"))
    command = AddApplication(
        app.applicationID,
        app.queueName,
        user,
        groups,
        tags,
        expires=True,
        placeholders=_placeholders(app, seconds_in(caseless.get(CREATION_TAG, "")), now),
        partition=partition.name,
    )
    manager.engine.apply(command, now)


def remove_application(manager: Manager, app: si.RemoveApplicationRequest, now: float) -> None:
    partition = manager.partition(app.partitionName)
    if app.applicationID in partition.applications:
        manager.engine.apply(RemoveApplication(app.applicationID, partition=partition.name), now)


def _identity(ugi: si.UserGroupInformation, forced: bool) -> tuple[str, tuple[str, ...]]:
    if not ugi.user:
        if not forced:
            raise BadItem("the application names no user")
        return "nobody", ("nogroup",)
    if ugi.groups and not _USER_NAME.fullmatch(ugi.user):
        raise BadItem(f"{ugi.user!r} is not a valid user name")
    # With no groups given, the user is in a group of their own name, as in YuniKorn.
    return ugi.user, tuple(ugi.groups) or (ugi.user,)


def _placeholders(
    app: si.AddApplicationRequest, created: float, now: float
) -> PlaceholderSpec | None:
    soft = app.gangSchedulingStyle != "Hard"
    total = amounts_of(resource_of(app.placeholderAsk)) if app.HasField("placeholderAsk") else ()
    if not total and soft and not app.executionTimeoutMilliSeconds:
        return None  # Should placeholders come after all, the engine's defaults are right.
    timeout = app.executionTimeoutMilliSeconds / 1000 or DEFAULT_PLACEHOLDER_TIMEOUT
    if timeout > 0 and created:
        # A recovered application has used some of its time already.
        timeout = max(0.001, created + timeout - now)
    return PlaceholderSpec(total, max(0, timeout), soft)
