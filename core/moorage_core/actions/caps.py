"""Stopping what passes a run-time limit that its queue enforces: a warning, then the whole job.

A queue's cap counts from the start of the job, or of a pod that has none. A balanced queue enforces
declared limits too. Every time follows from a stored bind or admission, so a restart moves none.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from math import inf

from moorage_api.duration import format_duration
from moorage_api.times import format_moment
from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.actions.evict import Evict
from moorage_core.cluster.cluster import Cluster
from moorage_core.cluster.reservation import Owner
from moorage_core.cluster.running import could_be_evicted
from moorage_core.jobs.jobs import Jobs
from moorage_core.model import Application, Ask
from moorage_core.model.application import RUN_LIMIT, limit_of
from moorage_core.model.decisions import CapNear, EvictionCause
from moorage_core.placement.timeline import Timeline
from moorage_core.quota.policy import Victim

NOTICE = 300.0
"""From the warning to the stop; or a tenth of the limit, if that is less."""


class Caps:
    def __init__(self, cluster: Cluster, timeline: Timeline, jobs: Jobs, evict: Evict) -> None:
        self._cluster, self._clock = cluster, cluster.clock
        self._timeline, self._jobs, self._evict = timeline, jobs, evict
        self.is_live = True  # false while a snapshot is incomplete

    def stops_at(self, subject: Owner) -> float:
        """When a running pod, or a job, will be stopped. Infinite if it may run on."""
        own = max(sum(self._term(subject)), subject.stops_at)
        app = subject.app if isinstance(subject, Ask) else None
        return min(own, self.stops_at(app)) if app and app.managed else own

    def follow(self, subject: Owner) -> None:
        """It has started or changed. Only the timer decides, so a standby stops nothing."""
        since, limit = self._term(subject)
        if since + limit == inf:
            subject.stops_at = 0.0
            self._clock.cancel((subject, RUN_LIMIT))
            return
        warning = since + limit - _notice(limit)
        if self._clock.now < warning:
            subject.stops_at = 0.0
        self._at(subject, max(subject.stops_at, since + limit) if subject.stops_at else warning)

    def follow_pod(self, ask: Ask) -> None:
        """It has been bound, which may have started its gang."""
        app = _app_of(ask)
        if not app.queue.external and (
            app.queue.settings.runtime_cap or app.queue.settings.is_balanced
        ):
            self.follow(ask)
            if app.managed:
                self.follow(app)

    @contextmanager
    def reconfiguring(self, apps: Iterable[Application]) -> Iterator[None]:
        """Change queues' settings inside this."""
        before = {app: app.queue.settings.limits for app in apps}
        yield
        for app, limits in before.items():
            subjects: tuple[Owner, ...] = (app, *app.asks.values())
            if app.queue.settings.limits != limits:
                self._restate(app)
                for subject in subjects:
                    self.follow(subject)
                    # A lowered cap gives the whole notice, which leaves time to undo a mistake.
                    soon = sum(self._term(subject)) < self._clock.now + NOTICE
                    if self.is_live and soon and not subject.stops_at:
                        self._warn(subject, NOTICE)
            elif any(limits):  # evictions may have been paused until now
                for subject in subjects:
                    if 0 < subject.stops_at <= self._clock.now:
                        self.follow(subject)

    def _restate(self, app: Application) -> None:
        """Backfill and maintenance count on its pods' limits, which follow from the queue's."""
        self._timeline.drop(app)
        for ask in app.asks.values():
            if (limit := limit_of(app, ask.shape, ask.declared)) != ask.max_runtime:
                self._timeline.drop(ask)
                with self._cluster.recharging(ask) if ask.binding else nullcontext():
                    ask.max_runtime = limit

    def _term(self, subject: Owner) -> tuple[float, float]:
        """Since when it has run, and for how long it may."""
        if isinstance(subject, Application):
            settings = subject.queue.settings
            limit = subject.job_limit if settings.is_balanced else settings.runtime_cap
            return subject.started, limit or inf
        app, binding = subject.app, subject.binding
        if app is None or binding is None or subject.hold or not could_be_evicted(subject):
            return inf, inf
        settings = app.queue.settings
        limit = (subject.max_runtime if settings.is_balanced else settings.runtime_cap) or inf
        if app.queue.external or (app in self._jobs.of and limit == settings.runtime_cap):
            return inf, inf  # its job's limit comes first
        return binding.bind_time, limit

    def _at(self, subject: Owner, when: float) -> None:
        self._clock.set((subject, RUN_LIMIT), when, partial(self._due, subject))

    def _due(self, subject: Owner) -> None:
        since, limit = self._term(subject)
        if self._clock.now < since + limit - _notice(limit):  # it has stopped, or started again
            self.follow(subject)
        elif not subject.stops_at:
            self._warn(subject, _notice(limit))
        else:
            self._stop(subject, limit)

    def _warn(self, subject: Owner, notice: float) -> None:
        since, limit = self._term(subject)
        subject.stops_at = max(since + limit, self._clock.now + notice)
        self._at(subject, subject.stops_at)
        app, when = _app_of(subject), format_moment(subject.stops_at)
        message = f"It will be stopped at {when}, for passing {_named(app, limit)}"
        if workload := self._jobs.workload_of(app):
            workload.emit(pb.WorkloadDecision(cap_near=pb.WorkloadCapNear(message=message)))
        else:
            pods = [subject] if isinstance(subject, Ask) else self._jobs.of[app].running()
            keys = tuple(ask.key for ask in pods)
            self._cluster.emit(CapNear(self._cluster.name, keys, app.id, message))

    def _stop(self, subject: Owner, limit: float) -> None:
        app = _app_of(subject)
        if job := self._jobs.of.get(app):
            victim = Victim(app, tuple(job.running()), whole=True)
        else:
            assert isinstance(subject, Ask)
            victim = Victim(app, (subject,))
        ready = self._evict.ready_at([victim])
        if ready <= self._clock.now:
            message = f"It was stopped for passing {_named(app, limit)}"
            self._evict.evict([victim], message, cause=EvictionCause.RUNTIME_CAP)
        elif ready < inf:
            self._at(subject, ready)


def _notice(limit: float) -> float:
    return min(NOTICE, limit / 10)


def _app_of(subject: Owner) -> Application:
    app = subject.app if isinstance(subject, Ask) else subject
    assert app is not None
    return app


def _named(app: Application, limit: float) -> str:
    if limit == app.queue.settings.runtime_cap:
        return f"its queue's run-time cap of {format_duration(limit)}"
    return f"its run-time limit of {format_duration(limit)}, which a balanced queue enforces"
