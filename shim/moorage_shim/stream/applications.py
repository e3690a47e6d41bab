"""Applications, which Kubernetes does not have: made for a first pod and removed with the last."""

import asyncio
import math
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_shim.cluster import Cluster
from moorage_shim.held import HeldError
from moorage_shim.kube.meta import Meta, parse_time
from moorage_shim.kube.objects import Pod
from moorage_shim.outcomes import Ending, after
from moorage_shim.settings import Settings
from moorage_shim.stream.gang_quota import GangQuota, Holder
from moorage_shim.stream.gang_topology import MembersRequests, Said
from moorage_shim.stream.shapes import Shapes
from moorage_shim.translate import gangs, yunikorn
from moorage_shim.translate.pods import (
    FORCE_TAG,
    ApplicationKey,
    application_key,
    application_message,
)
from moorage_shim.translate.shapes import Shape
from moorage_shim.translate.submission import Submission, submission

# How long a pod that names a task group waits for the pod that defines it.
DEFINITION_SECONDS = 30.0
WAITING_FOR_GANG = "WaitingForGang"
WAITING_FOR_QUOTA = "WaitingForQuota"
REJECTED = "ApplicationRejected"
RECOVERY_QUEUE = "root.@recovery@"


class Founder(NamedTuple):
    """The pod that the core's copy of an application was made from."""

    uid: str
    created: float
    submitted: Submission
    task_groups: str

    @classmethod
    def of(cls, meta: Meta, submitted: Submission) -> "Founder":
        task_groups = meta.annotations.get(gangs.TASK_GROUPS, "")
        return cls(meta.uid, parse_time(meta.creation_timestamp), submitted, task_groups)


class Ran(NamedTuple):
    """A member that had a node."""

    pod_set: str
    shape: Shape


@dataclass(slots=True, eq=False)
class Application:
    key: ApplicationKey
    id: str
    #: What each pod had asked for when it was last without a node.
    members: dict[str, Submission] = field(default_factory=dict)
    #: None while the core has no copy.
    founder: Founder | None = None
    forced: bool = False
    answered: bool = True
    refusal: str = ""
    #: While it is offered again. Its pods wait for the answer, which is most often the same.
    last_refusal: str = ""
    #: Set while no queue accepts it, and the core has it only for its running pods: the members
    #: that the core still has.
    recovering: set[str] | None = None
    gang: gangs.Gang | None = None
    #: By pod set, the gang's members that have done their work.
    finished: Counter[str] | None = None
    holder: Holder | None = None
    requests: MembersRequests | None = None
    #: Why the core would not have the gang. Its running pods are then counted without one.
    gang_refusal: str = ""
    #: The batch that last changed the gang. Until the core has applied it, it goes by the old one.
    gang_sent_in: float = 0
    #: How its pods have ended since the last one came.
    ending: Ending | None = None

    @property
    def originator(self) -> str:
        """The UID of the pod that drives it, such as a Spark driver."""
        driven = self.founder and not (self.key.generated or self.key.group)
        return self.founder.uid if self.founder and driven else ""

    @property
    def excess(self) -> str | None:
        """Why its gang may hold no room: see `Holder`."""
        return self.holder.excess if self.holder else ""

    def refused(self, cause: str) -> HeldError:
        return HeldError(REJECTED, f"application {self.id} was refused: {cause}")


class Applications:
    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        shapes: Shapes,
        quota: GangQuota,
        out: list[pb.Command],
    ) -> None:
        self._cluster = cluster
        self._settings = settings
        self._shapes = shapes
        self._quota = quota
        self._out = out
        self._by_key: dict[ApplicationKey, Application] = {}
        self._by_pod: dict[str, Application] = {}
        self._gangs_changed: list[Application] = []
        self.by_id: dict[str, Application] = {}

    def join(self, pod: Pod, *, running: bool) -> Application:
        """The pod's application, which the core will know before it hears of the pod."""
        meta = pod.metadata
        if meta.namespace not in self._cluster.namespaces.objects and not running:
            # Its annotations may set a quota, and its watch is about to deliver.
            raise HeldError("", "its namespace has not been seen yet")
        if (app := self._by_pod.get(meta.uid)) is None:
            submitted = submission(pod)
            app = self._by_pod[meta.uid] = self._find(self._key(pod, submitted))
            app.members[meta.uid], app.ending = submitted, None
        elif not running:
            app.members[meta.uid] = submission(pod)
        self._learn_gang(app, pod, running=running)
        if app.refusal and app.forced and app.gang and not app.gang_refusal:
            app.gang_refusal = app.refusal
            self._forget(app)
        refusal = app.refusal if running else app.refusal or app.gang_refusal
        if refusal and (app.forced or not running):
            raise app.refused(refusal)
        if app.recovering is not None:
            if not running:
                raise app.refused("no queue accepts it now, so only its running pods carry on")
            app.recovering.add(meta.uid)
        if app.excess is None and not running:
            raise HeldError("", "its gang is being checked against the ResourceQuotas")
        if app.excess and not running:
            raise HeldError(WAITING_FOR_QUOTA, app.excess)
        if app.founder is None or app.refusal:
            app.founder = Founder.of(meta, app.members[meta.uid])
            app.forced, app.answered, app.refusal = running, False, ""
            self._describe(app, app.founder, "add_application")
        if app.last_refusal and not running:
            raise app.refused(app.last_refusal)
        return app

    def is_outdated(self, pod: Pod) -> bool:
        """Whether the pod's application is closed, or its labels have changed its submission."""
        app = self._by_pod.get(pod.metadata.uid)
        if app is None:
            return False
        meta, submitted, was = pod.metadata, submission(pod), app.founder
        if app.refusal and was and was.uid == meta.uid and was != Founder.of(meta, submitted):
            return True
        return self._by_key.get(self._key(pod, submitted)) is not app

    def close(self, name: str) -> None:
        """Pods that come later, such as a Job's replacements, start a new application."""
        if (app := self.by_id.get(name)) and self._by_key.get(app.key) is app:
            del self._by_key[app.key]

    def has_left(self, uid: str, application: str) -> bool:
        """Whether a pod that joined here now belongs to `application`, a Workload's."""
        app = self._by_pod.get(uid)
        return app is not None and application not in ("", app.id)

    def leave(self, uid: str, *, ran: Ran | None = None, last: Pod | None = None) -> None:
        """Call it after the pod's ask was released. `last` is its last state, if it has ended."""
        if (app := self._by_pod.pop(uid, None)) is None:
            return
        del app.members[uid]
        if app.recovering:
            app.recovering.discard(uid)
        if last:
            app.ending = after(app.ending, last)
        if ran and last and last.did_its_work and app.finished is not None:
            app.finished["" if app.key.group else ran.pod_set] += 1
        elif ran and app.gang:
            self._holder(app, app.gang, running=True).lose(dict(ran.shape.requests))
        if app.holder:
            self._quota.changed(app.holder)
        self._settle(app)

    def correct(self, removal: pb.RemoveApplication) -> None:
        """Never for an application that has pods again, which this would remove."""
        if removal.id not in self.by_id:
            self._out.append(pb.Command(remove_application=removal))

    def held(self, uid: str) -> None:
        """Call it after a member's ask was taken out of the core's copy of the application."""
        if (app := self._by_pod.get(uid)) and app.recovering:
            app.recovering.discard(uid)
            self._settle(app)

    def placed(self, name: str, queue: str) -> None:
        """Note the queue that the core has the application in."""
        app = self.by_id.get(name)
        if app is None or not (app.founder and app.answered) or app.refusal:
            return
        if (queue == RECOVERY_QUEUE) != (app.recovering is not None):
            app.recovering = set(app.members) if queue == RECOVERY_QUEUE else None
            self._requeue(app)

    def answered(self, name: str, refusal: str = "") -> Application | None:
        """Note the answer to an addition. Returns the application, if one was due."""
        app = self.by_id.get(name)
        if app is None or app.answered:
            return None
        if app.last_refusal != refusal:
            self._requeue(app)
        app.answered, app.refusal, app.last_refusal = True, refusal, ""
        self._settle(app)
        return app

    def sent(self, sequence: int) -> None:
        """All commands so far are in batches up to this one."""
        while self._gangs_changed:
            self._gangs_changed.pop().gang_sent_in = sequence

    def retry(self, namespace: str = "") -> None:
        """Offer refused applications again, since whatever refused them may have changed."""
        for app in self.by_id.values():
            if app.refusal and namespace in ("", app.key.namespace):
                app.last_refusal = app.refusal
                self._forget(app)

    def namespace_changed(self, namespace: str) -> None:
        self.retry(namespace)
        for app in self.by_id.values():
            if app.key.namespace == namespace:
                self._update(app)

    def _key(self, pod: Pod, submitted: Submission) -> ApplicationKey:
        """Task groups stay with YuniKorn's ID, as their pods may have different owners or none."""
        key, notes = application_key(pod, submitted), pod.metadata.annotations
        if not key.generated or gangs.TASK_GROUP_NAME in notes or gangs.TASK_GROUPS in notes:
            return key
        return key._replace(owner=self._cluster.owners.top(pod.metadata))

    def _find(self, key: ApplicationKey) -> Application:
        if (app := self._by_key.get(key)) is None:
            name = key.id
            while name in self.by_id:
                name = f"{key.namespace}.{name}"
            app = self._by_key[key] = self.by_id[name] = Application(key, name)
        return app

    def _learn_gang(self, app: Application, pod: Pod, *, running: bool) -> None:
        """Raises if the pod must wait, so that no member starts before its gang is known."""
        if app.holder:
            self._quota.changed(app.holder)
        try:
            gang = self._with_topology(
                app, self._declared_gang(app, pod.metadata), pod.metadata, running=running
            )
        except (HeldError, yunikorn.AnnotationError):
            if running:
                return
            raise
        if gang == app.gang:
            return
        if app.finished is None:
            since = self._cluster.groups.created(app.key.group) if app.key.group else 0
            ended = self._cluster.finished
            app.finished = ended.beside(pod, app.key, since=since, besides=app.members)
        app.gang = gang
        if app.holder:
            app.holder.gang = gang or gangs.Gang()
        elif gang and gang.pod_sets:
            self._holder(app, gang, running=running)
        if app.founder:
            app.gang_sent_in = math.inf
            self._gangs_changed.append(app)
        self._changed(app)

    def _holder(self, app: Application, gang: gangs.Gang, *, running: bool) -> Holder:
        """Task groups hold room from the start, and other gangs once they have lost a member."""
        if app.holder is None:
            assert app.finished is not None
            on_verdict = partial(self._changed, app)
            app.holder = Holder(app.key.namespace, gang, app.members, app.finished, on_verdict)
            self._quota.add(app.holder, running=running)
        return app.holder

    def _with_topology(
        self, app: Application, gang: gangs.Gang | None, meta: Meta, *, running: bool
    ) -> gangs.Gang | None:
        group, groups = app.key.group, self._cluster.groups
        if not (gang or group):
            return None
        app.requests = app.requests or MembersRequests()
        try:
            notes = self._cluster.owners.topology_notes(meta)
            own = groups.topology_notes(group) if group else {}
            return app.requests.applied(gang, own, Said(meta, notes), app.members)
        except yunikorn.AnnotationError:
            if running:  # Its gang still counts.
                return app.gang or gang
            raise

    def _declared_gang(self, app: Application, meta: Meta) -> gangs.Gang | None:
        if group := app.key.group:
            if (minimum := self._cluster.groups.minimum(group)) is None:
                raise HeldError(WAITING_FOR_GANG, f"{group} does not exist")
            if minimum > gangs.MAX_MEMBERS:
                cause = f"{group} has a minimum of {minimum}, and the limit is {gangs.MAX_MEMBERS}"
                raise HeldError(REJECTED, cause)
            # It waits for ever: coscheduling's timeout only starts another attempt.
            return gangs.Gang(min_members=minimum) if minimum > 1 else None
        if app.gang or not meta.annotations:
            return app.gang
        gang = gangs.task_group_gang(
            meta,
            per_term_default=self._settings.per_term_default,
            max_timeout=self._settings.max_gang_timeout,
        )
        if gang is None and (name := meta.annotations.get(gangs.TASK_GROUP_NAME)):
            left = parse_time(meta.creation_timestamp) + DEFINITION_SECONDS - time.time()
            if left > 0:
                asyncio.get_running_loop().call_later(left, self._cluster.requeue_pod, meta.uid)
                message = f"no pod of application {app.id} defines task group {name[:63]!r} yet"
                raise HeldError(WAITING_FOR_GANG, message)
        return gang

    def _changed(self, app: Application) -> None:
        self._update(app)
        self._requeue(app)

    def _update(self, app: Application) -> None:
        if app.founder and not app.refusal:
            self._describe(app, app.founder, "update_application")

    def _describe(self, app: Application, founder: Founder, verb: str) -> None:
        name = app.key.namespace
        namespace = self._cluster.namespaces.objects.get(name)
        tags, _ = yunikorn.namespace_tags(namespace.metadata if namespace else Meta(name=name))
        if app.forced:
            tags[FORCE_TAG] = "true"  # what already runs must be counted, whatever the rules say
        message = application_message(app.id, app.key, founder.submitted, founder.created, tags)
        message.inactive = app.excess != ""
        gang = None if app.gang_refusal or (app.holder and app.holder.dissolved) else app.gang
        shapes = [self._shapes.acquire(each.shape) for each in gang.pod_sets] if gang else []
        if gang:
            message.gang.CopyFrom(gang.message(name, [each.number for each in shapes]))
            message.gang.finished.update(app.finished or {})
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
            if app.holder:
                self._quota.remove(app.holder)
            if app.founder and not app.refusal:
                removal = self._cluster.outcomes.removal(app.id, app.ending)
                self._out.append(pb.Command(remove_application=removal))
        elif app.refusal and app.founder and app.founder.uid not in app.members:
            self._forget(app)  # the pod that was refused has gone, and the next may fare better
        elif app.recovering is not None and not app.recovering:
            self._out.append(pb.Command(remove_application=pb.RemoveApplication(id=app.id)))
            self._forget(app)  # nothing of it runs, so the pods that wait get no exception

    def _forget(self, app: Application) -> None:
        app.founder, app.refusal, app.recovering = None, "", None
        self._requeue(app)

    def _requeue(self, app: Application) -> None:
        for uid in app.members:
            self._cluster.requeue_pod(uid)
