"""What one turn comes to. It changes nothing but its transaction, so a dry run asks it too."""

from collections.abc import Iterable, Iterator
from functools import partial

from moorage_core.actions.admit import Admit
from moorage_core.actions.allocate import Fit
from moorage_core.actions.consolidate import Consolidate
from moorage_core.actions.preempt import Preempt, Preemption
from moorage_core.cluster import gate
from moorage_core.cluster.transaction import Transaction
from moorage_core.jobs.job import Job
from moorage_core.jobs.workload import Workload
from moorage_core.model import Application, Ask, Blocker, WaitReason
from moorage_core.model.blocker import BEHIND
from moorage_core.model.resource import gpus_of
from moorage_core.pending.lanes import Searches, age
from moorage_core.pending.sentences import no_room
from moorage_core.pending.wait import Wait
from moorage_core.pending.waitlist import Opening
from moorage_core.placement.fit import fit, placeable_first
from moorage_core.placement.request import Request, lone_request
from moorage_core.placement.reserved_room import rooms
from moorage_core.placement.timeline import Timeline, head_of

Outcome = Fit | Preemption | Wait
Choices = Iterable[Request]
"""Ways to start. Each is tried in free room before any is tried by preemption."""


class Attempt:
    def __init__(
        self, timeline: Timeline, admit: Admit, preempt: Preempt, consolidate: Consolidate
    ) -> None:
        self._timeline, self._admit = timeline, admit
        self._preempt, self._consolidate = preempt, consolidate

    def decide(self, tx: Transaction, work: Ask | Job, searches: Searches | None) -> Outcome:
        """With no `searches`, it preempts as it would once its delay is over."""
        assert work.app is not None
        if blocker := gate.refuses(work.app):
            return Wait(blocker, sources=[blocker.source])
        spent = work.app.queue.spent
        if spent is None or not _starts_on_gpus(work):
            return self._try(tx, work, searches)
        outcome = self._try(tx, work, searches, may_preempt=False) if spent.idle_room else None
        if isinstance(outcome, Fit):
            return outcome
        wait = outcome if isinstance(outcome, Wait) else Wait(spent.blocker)
        if wait.blocker.reason in (WaitReason.NO_NODE, WaitReason.QUOTA):
            wait.blocker = spent.blocker  # so it reserves nothing, and no autoscaler adds nodes
        wait.sources.append(spent.blocker.source)
        return wait

    def _try(
        self, tx: Transaction, work: Ask | Job, searches: Searches | None, may_preempt: bool = True
    ) -> Outcome:
        rounds: Iterable[Choices] | Blocker
        if isinstance(work, Ask):
            rounds = [[lone_request(work)]]
        elif isinstance(work, Workload) and work.admission is None:
            rounds = self._admit.choices(tx, work)
        else:
            rounds = [self._members(tx, work)]
        if rounds is BEHIND and work.app:
            return self._behind_head(work.app)
        if isinstance(rounds, Blocker):
            return Wait(rounds, sources=[rounds.source])
        wait = None
        for choices in rounds:
            refused, cramped = [], []
            for request in choices:
                found = fit(tx, self._timeline, request)
                if isinstance(found, list):
                    return Fit(request, found)
                wait = self._refused(wait, request, found)
                if may_preempt and (found is None or found.reason is WaitReason.QUOTA):
                    refused.append(request)
                if may_preempt and found is None:
                    cramped.append(request)
            if wait and (consolidation := self._consolidate.find(tx, cramped, wait, searches)):
                return consolidation
            if wait and refused and (preemption := self._preempt.find(tx, refused, wait, searches)):
                return preemption
            if wait and wait.nominated:
                break
        assert wait is not None
        return wait

    def _behind_head(self, app: Application) -> Wait:
        source = head_of(app.queue)
        need = Opening((source,), [source], partial(self._timeline.is_behind_head, app))
        return Wait(BEHIND, hopes=[([need], [source])])

    def _members(self, tx: Transaction, job: Job) -> Iterator[Request]:
        """The oldest. If it has more pods than it needs, then those that fit best."""
        yield (request := job.request(lambda pods: sorted(pods, key=age)))
        if job.has_spare_pods():
            yield job.request(lambda pods: placeable_first(tx, self._timeline, request, pods))

    def _refused(self, wait: Wait | None, request: Request, blocker: Blocker | None) -> Wait:
        """The reason is the first refusal's, unless a later way of starting lacks only room."""
        if blocker is None and (wait is None or not wait.cramped):
            reason = no_room(request, next(rooms(self._timeline, request)))
            wait = wait or Wait(reason)
            wait.blocker = reason
        elif blocker is not None:
            wait = wait or Wait(blocker)
            wait.short_of_quota.append(blocker)
            wait.sources += [request.app.account] if request.app.queue.external else []
        assert wait is not None
        wait.requests.append(request)
        wait.cramped += [] if blocker else [request]
        return wait


def _starts_on_gpus(work: Ask | Job) -> bool:
    """A budget holds back only new jobs, and only those that would spend more of it."""
    app = work.app
    assert app is not None
    if isinstance(work, Workload) and work.admission is None:
        asked = ({**each.requests, **each.excluded_requests} for each in work.spec.pod_sets)
        return any(gpus_of(each.items()) for each in asked)
    if app.queue.external or (app.managed and app.allocated):
        return False
    if isinstance(work, Ask):
        return gpus_of(work.shape.charges) > 0
    templates = (each.template for each in work.sets.values())
    declared = [each.shape.requests for each in templates if each is not None]
    return any(map(gpus_of, (*declared, *{ask.shape.charges for ask in app.asks.values()})))
