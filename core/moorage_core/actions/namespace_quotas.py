"""What the tenants' ResourceQuotas leave for members that have no pod yet."""

from collections.abc import Iterable, Iterator

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_core.jobs.job import Job
from moorage_core.jobs.phases import Phase
from moorage_core.jobs.workload import Workload
from moorage_core.model import Amounts, Resource
from moorage_core.model.errors import Refusal
from moorage_core.model.resource import add
from moorage_core.model.selectors import Selector, matches, read_selector

Quotas = dict[str, dict[str, tuple[Selector, Resource]]]
"""By namespace and name: the scopes, and what is left."""
Absent = tuple[str, str, Amounts, int]
"""Members of one pod set: their namespace, its name, the requests of one, and how many."""


def put_quota(quotas: Quotas, quota: pb.NamespaceQuota) -> None:
    try:
        scopes = read_selector(quota.scopes)
    except ValueError as error:
        raise Refusal(str(error)) from None
    known = quotas.pop(quota.namespace, {})
    known[quota.name] = (scopes, dict(quota.left))
    if quota.removed:
        del known[quota.name]
    if known:
        quotas[quota.namespace] = known


class Allowance:
    """For one review. The API server counts only pods, so room that is held comes off first."""

    def __init__(self, quotas: Quotas, jobs: Iterable[Job]) -> None:
        self._quotas = quotas
        self._taken: dict[tuple[str, str], Resource] = {}
        for job in jobs if quotas else ():
            if job.phase is not Phase.PENDING:
                self._taken |= self._with(job, _coming(job))

    def take(self, job: Job, members: Iterable[Absent]) -> bool:
        """All of them, or none."""
        after = self._with(job, members)
        for (namespace, name), taken in after.items():
            left = self._quotas[namespace][name][1]
            if any(amount > left.get(resource, amount) for resource, amount in taken.items()):
                return False
        self._taken |= after
        return True

    def _with(self, job: Job, members: Iterable[Absent]) -> dict[tuple[str, str], Resource]:
        declared = job.spec.pod_sets if isinstance(job, Workload) else ()
        after: dict[tuple[str, str], Resource] = {}
        for namespace, pod_set, requests, count in members:
            for name, (scopes, _) in self._quotas.get(namespace, {}).items():
                labels = next((dict(s.quota_scopes) for s in declared if s.name == pod_set), {})
                if matches(scopes, labels):
                    key = namespace, name
                    add(after.setdefault(key, dict(self._taken.get(key, {}))), requests, count)
        return after


def _coming(job: Job) -> Iterator[Absent]:
    """Members whose room is held, or is being asked for by an admission check."""
    for name, each in job.sets.items():
        if hold := next(iter(each.holds), None):
            yield hold.labels.namespace, name, hold.shape.spec.requests, len(each.holds)
        elif isinstance(job, Workload) and job.awaits_checks and (template := each.template):
            yield template.labels.namespace, name, template.shape.requests, each.needed
