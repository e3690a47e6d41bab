"""Applications, which Kubernetes does not have: made for a first pod and removed with the last."""

import asyncio
import time
from dataclasses import dataclass, field

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_shim.cluster import Cluster
from moorage_shim.kube.meta import Meta, parse_time
from moorage_shim.kube.objects import Pod
from moorage_shim.stream.shapes import Shapes
from moorage_shim.translate import gangs, yunikorn
from moorage_shim.translate.pods import (
    FORCE_TAG,
    ApplicationKey,
    application_key,
    application_message,
)

# How long a pod that names a task group waits for the pod that defines it.
DEFINITION_SECONDS = 30.0
WAITING_FOR_GANG = "WaitingForGang"
REJECTED = "ApplicationRejected"


class HeldError(Exception):
    """The pod cannot be given to the core now. `reason` is for its condition; none is no news."""

    def __init__(self, reason: str = "", message: str = "") -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(slots=True, eq=False)
class Application:
    key: ApplicationKey
    id: str
    members: dict[str, None] = field(default_factory=dict)
    gang: gangs.Gang | None = None
    #: The pod that the core's copy was made from; None while the core has no copy.
    founder: Meta | None = None
    forced: bool = False
    answered: bool = True
    refusal: str = ""

    @property
    def originator(self) -> str:
        """The UID of the pod that drives it, such as a Spark driver."""
        driven = self.founder and not (self.key.generated or self.key.pod_group)
        return self.founder.uid if self.founder and driven else ""


class Applications:
    def __init__(
        self, cluster: Cluster, shapes: Shapes, out: list[pb.Command], *, per_term_default: bool
    ) -> None:
        self._cluster = cluster
        self._shapes = shapes
        self._out = out
        self._per_term_default = per_term_default
        self._by_key: dict[ApplicationKey, Application] = {}
        self._by_pod: dict[str, Application] = {}
        self.by_id: dict[str, Application] = {}

    def join(self, pod: Pod, *, running: bool) -> Application:
        """The pod's application, which the core will know before it hears of the pod."""
        meta = pod.metadata
        if meta.namespace not in self._cluster.namespaces.objects and not running:
            raise HeldError  # its annotations may set a quota, and its watch is about to deliver
        if (app := self._by_pod.get(meta.uid)) is None:
            app = self._by_pod[meta.uid] = self._find(application_key(pod))
            app.members[meta.uid] = None
        self._learn_gang(app, meta, running=running)
        if app.refusal and (app.forced or not running):
            raise HeldError(REJECTED, f"application {app.id} was refused: {app.refusal}")
        if app.founder is None or app.refusal:
            self._add(app, meta, force=running)
        return app

    def is_outdated(self, pod: Pod) -> bool:
        """Whether the pod's application is closed, or its labels have changed its submission."""
        app = self._by_pod.get(pod.metadata.uid)
        if app is None:
            return False
        meta, was = pod.metadata, app.founder
        if app.refusal and was and was.uid == meta.uid:
            return (was.labels, was.annotations) != (meta.labels, meta.annotations)
        return self._by_key.get(application_key(pod)) is not app

    def close(self, name: str) -> None:
        """Pods that come later, such as a Job's replacements, start a new application."""
        if (app := self.by_id.get(name)) and self._by_key.get(app.key) is app:
            del self._by_key[app.key]

    def has_left(self, uid: str, application: str) -> bool:
        """Whether a pod that joined here now belongs to `application`, a Workload's."""
        app = self._by_pod.get(uid)
        return app is not None and application not in ("", app.id)

    def leave(self, uid: str) -> None:
        """Call it after the pod's ask was released."""
        if app := self._by_pod.pop(uid, None):
            del app.members[uid]
            self._settle(app)

    def answered(self, name: str, refusal: str = "") -> Application | None:
        """Note the answer to an addition. Returns the application, if one was due."""
        app = self.by_id.get(name)
        if app is None or app.answered:
            return None
        app.answered, app.refusal = True, refusal
        self._settle(app)
        return app

    def retry(self, namespace: str = "") -> None:
        """Offer refused applications again, since whatever refused them may have changed."""
        for app in self.by_id.values():
            if app.refusal and namespace in ("", app.key.namespace):
                self._forget(app)

    def namespace_changed(self, namespace: str) -> None:
        self.retry(namespace)
        for app in self.by_id.values():
            if app.key.namespace == namespace:
                self._update(app)

    def _find(self, key: ApplicationKey) -> Application:
        if (app := self._by_key.get(key)) is None:
            name = key.name
            while name in self.by_id:
                name = f"{key.namespace}.{name}"
            app = self._by_key[key] = self.by_id[name] = Application(key, name)
        return app

    def _learn_gang(self, app: Application, meta: Meta, *, running: bool) -> None:
        """Raises if the pod must wait, so that no member starts before its gang is known."""
        try:
            gang = self._declared_gang(app, meta)
        except (HeldError, yunikorn.AnnotationError):
            if running:
                return
            raise
        if gang != app.gang:
            app.gang = gang
            self._update(app)
            self._requeue(app)

    def _declared_gang(self, app: Application, meta: Meta) -> gangs.Gang | None:
        if app.key.pod_group:
            group = self._cluster.pod_groups.objects.get(f"{meta.namespace}/{app.key.name}")
            if group is None:
                raise HeldError(WAITING_FOR_GANG, f"PodGroup {app.key.name} does not exist")
            return gangs.pod_group_gang(group)
        if app.gang or not meta.annotations:
            return app.gang
        gang = gangs.task_group_gang(meta, per_term_default=self._per_term_default)
        if gang is None and (name := meta.annotations.get(gangs.TASK_GROUP_NAME)):
            left = parse_time(meta.creation_timestamp) + DEFINITION_SECONDS - time.time()
            if left > 0:
                asyncio.get_running_loop().call_later(left, self._cluster.requeue_pod, meta.uid)
                message = f"no pod of application {app.id} defines task group {name[:63]!r} yet"
                raise HeldError(WAITING_FOR_GANG, message)
        return gang

    def _add(self, app: Application, founder: Meta, *, force: bool) -> None:
        app.founder, app.forced, app.answered, app.refusal = founder, force, False, ""
        self._describe(app, founder, "add_application")

    def _update(self, app: Application) -> None:
        if app.founder and not app.refusal:
            self._describe(app, app.founder, "update_application")

    def _describe(self, app: Application, founder: Meta, verb: str) -> None:
        namespace = self._cluster.namespaces.objects.get(founder.namespace)
        tags, _ = yunikorn.namespace_tags(
            namespace.metadata if namespace else Meta(name=founder.namespace)
        )
        if app.forced:
            tags[FORCE_TAG] = "true"  # what already runs must be counted, whatever the rules say
        message = application_message(app.id, founder, tags)
        gang = app.gang or gangs.Gang()
        shapes = [self._shapes.acquire(each.shape) for each in gang.pod_sets]
        if app.gang:
            message.gang.CopyFrom(gang.message(founder.namespace, [each.number for each in shapes]))
        command = pb.Command()
        getattr(command, verb).CopyFrom(message)
        self._out.append(command)
        for each in shapes:
            self._shapes.release(each)

    def _settle(self, app: Application) -> None:
        if not app.answered:
            return  # removing it now would leave an answer on its way to its next namesake
        if not app.members:
            self.close(app.id)
            del self.by_id[app.id]
            if app.founder and not app.refusal:
                self._out.append(pb.Command(remove_application=pb.RemoveApplication(id=app.id)))
        elif app.refusal and app.founder and app.founder.uid not in app.members:
            self._forget(app)  # the pod that was refused has gone, and the next may fare better

    def _forget(self, app: Application) -> None:
        app.founder, app.refusal = None, ""
        self._requeue(app)

    def _requeue(self, app: Application) -> None:
        for uid in app.members:
            self._cluster.requeue_pod(uid)
