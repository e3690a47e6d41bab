"""A cluster and its shim in miniature. It hears decisions late, and judges each as it is made."""

from collections import deque

from msgspec.structs import replace

from moorage_api.v1 import workloads_pb2 as pb
from moorage_core.engine import commands as cmd
from moorage_core.model import AppState, AskState
from moorage_core.model import decisions as dec
from tests.core.actions.admission.owner import Owner, message


def _stays(ask):
    on_a_node = ask.state in (AskState.BOUND, AskState.STRANDED)
    return on_a_node and not (ask.evicted or ask.terminating)


def _lacking(job):
    """The pod sets that have less room than their minimum, counted from the pods themselves."""
    for name, each in job.sets.items():
        members = [a for a in job.app.asks.values() if _stays(a) and name in ("", a.pod_set)]
        if len(members) + max(each.finished, each.reclaimable) < each.minimum:
            yield name or ""


class Cluster(Owner):
    def __init__(self):
        self.machines, self.apps, self.pod_specs = {}, {}, {}
        self.unheard = deque()
        self.begun = set()  # applications that have had a pod on a node
        self.story = deque(maxlen=60)
        super().__init__()
        self.storing = False
        emit = self.s.cluster.emit
        self.s.cluster.emit = lambda decision: (self._judge(decision), emit(decision))

    def send(self, command):
        self.story.append(command)
        super().send(command)

    def step(self):
        """No decision of the engine's own overfills a node or a queue."""
        before = self._headroom()
        heard, whole = len(self.decisions), self._whole_jobs()
        busy = super().step()
        self._judge_jobs(self.decisions[heard:], whole)
        for key, left in self._headroom().items():
            assert left >= min(before.get(key, 0), 0), f"{key} was overfilled"
        return busy

    def put_pod(self, command, **changes):
        self.pod_specs[command.key] = command = replace(command, **changes)
        if command.node:
            self.begun.add(command.application)
        self.send(command)

    def end_pod(self, key, **fields):
        del self.pod_specs[key]
        self.send(cmd.ReleaseAsk(key, **fields))

    def stop_pod(self, key):
        if self.pod_specs[key].node:
            self.put_pod(self.pod_specs[key], terminating=True)
        else:
            self.end_pod(key)

    def pods_of(self, app):
        return [pod for pod in self.pod_specs.values() if pod.application == app]

    def forget_app(self, app):
        self.apps.pop(app, None)
        for pod in self.pods_of(app):
            self.end_pod(pod.key)

    def crash(self, meanwhile=lambda: None):
        """What was decided and not yet heard is lost."""
        self.send(cmd.BeginSnapshot())
        self.unheard.clear()
        for app in {pod.application for pod in self.pod_specs.values()} - {""}:
            if app not in self.apps and app not in self.stored:
                self.forget_app(app)
        workloads = [message(name, put_workload=spec) for name, spec in self.stored.items()]
        known = (self.apps.values(), self.pod_specs.values(), self.machines.values())
        for command in (*workloads, *(each for kind in known for each in kind)):
            self.send(command)
            meanwhile()
        for command in self.objects.values():
            self.send(command)
        self.send(cmd.EndSnapshot())

    def hear(self, write_fails=False):
        """Act on the oldest decision."""
        match decision := self.unheard.popleft():
            case dec.Bound(key=key) if key in self.pod_specs:
                if write_fails and not self.pod_specs[key].node:
                    self.send(cmd.BindFailed(key, retry_after=len(key) % 2))
                else:
                    node = self.pod_specs[key].node or decision.binding.node.name
                    self.put_pod(self.pod_specs[key], node=node, bind_time=self.now)
            case dec.Evict(key=key) if key in self.pod_specs:
                self.stop_pod(key)
            case dec.Nominated(key=key) if key in self.pod_specs:
                self.pod_specs[key] = replace(self.pod_specs[key], nominated_node=decision.node)
            case dec.Released(key=key) | dec.Rejected(subject=dec.Subject.ASK, id=key):
                if key in self.pod_specs:
                    self.end_pod(key)
            case dec.Rejected(subject=dec.Subject.APPLICATION):
                self.forget_app(decision.id)
            case dec.ApplicationChanged(state=AppState.COMPLETED | AppState.FAILED):
                if decision.application in self.apps:
                    self.forget_app(decision.application)
                    self.send(cmd.RemoveApplication(decision.application))
            case dec.WorkloadDecision(message=news) if news.application in self.stored:
                if news.preempted.cause == pb.PREEMPTION_CAUSE_RUNTIME_CAP:
                    self.edit(news.application, evicted=True, active=False)
                elif news.HasField("admitted") and write_fails:
                    self.edit(news.application, answered=news.admitted.revision)
                elif news.HasField("admitted") or self.stored[news.application].HasField(
                    "admission"
                ):
                    self._store(news)

    def _whole_jobs(self):
        return {app.id for app, job in self.s.jobs.of.items() if not any(_lacking(job))}

    def _judge_jobs(self, decisions, whole_before):
        """Neither an eviction nor a first binding leaves a job running below its minimum."""
        evicted = {each.application for each in decisions if isinstance(each, dec.Evict)}
        bound = {each.application for each in decisions if isinstance(each, dec.Bound)}
        for app, job in self.s.jobs.of.items():
            running = [a for a in app.asks.values() if _stays(a) and not a.hold]
            waits_for = {a.pod_set for a in app.asks.values() if a.state is AskState.WAITING}
            if app.id in whole_before and running and any(_lacking(job)):
                assert app.id not in evicted, "an eviction left a job below its minimum"
            if app.id in bound and job.may_hold:
                lacking = set(_lacking(job))
                assert not (lacking & (waits_for | {""})), "a job was bound below its minimum"

    def _headroom(self):
        partition = self.s.partition
        left = {(n.uid, name): x for n in partition.nodes.values() for name, x in n.free.items()}
        for queue in partition.queues.values():
            if not queue.external:
                for name, limit in queue.max.items():
                    left[queue.path, name] = limit - queue.ledger.used.get(name, 0)
        return left

    def _judge(self, decision):
        self.story.append(decision)
        self.unheard.append(decision)
        if isinstance(decision, dec.Bound):
            self._judge_binding(decision)
        elif isinstance(decision, dec.WorkloadDecision) and decision.message.HasField("admitted"):
            self._judge_admission(decision.message.application, decision.message.admitted.admission)

    def _judge_binding(self, bound):
        name, node = bound.application, bound.binding.node
        assert self.s.scheduling, "a pod was bound before the snapshot was complete"
        known = self.machines.get(node.name)
        assert known and known.uid == node.uid, "a binding names a removed node"
        ask = self.s.partition.asks[bound.key]
        end = min(ask.end, self.s.caps.stops_at(ask))
        if not (ask.stays or ask.placeholder or ask.app.job_limit):
            for window in known.windows:
                assert end <= window.start or window.end <= self.now, "a run meets maintenance"
        self._judge_domain(ask, node)
        first = name not in self.begun
        self.begun.add(name)
        if name in self.apps:
            assert self.apps[name].active, "a pod of an inactive application was bound"
            gang = self.apps[name].gang
            if first and gang and not gang.soft:
                asks = self.s.partition.applications[name].asks.values()
                minimum = gang.min_members + sum(each.count for each in gang.pod_sets)
                assert sum(ask.binding is not None for ask in asks) >= minimum, "half a gang"
        else:
            spec = self.stored[name]
            assert spec.active and not spec.finished, "a pod of an inactive Workload was bound"
            assert spec.HasField("admission"), "a pod was bound with no admission"

    def _judge_domain(self, ask, node):
        job = self.s.jobs.of.get(ask.app)
        ranks = job and job.set_of(ask).ranks
        if ranks and ranks.layout.required:
            each = job.set_of(ask)
            others = [a for a in (*each.running, *each.holds) if a.binding and a.rank >= 0]
            zones = {each.binding.node.labels["zone"] for each in others}
            assert len(zones) != 1 or zones == {node.labels["zone"]}, "a pod left its domain"

    def _judge_admission(self, name, admission: pb.Admission):
        workload, spec = self.workloads()[name], self.stored[name]
        assert spec.active and not spec.finished, "an inactive Workload was admitted"
        assert not spec.blocked, "a suspended Workload was admitted"
        assert not spec.HasField("admission"), "a Workload was admitted twice"
        node = workload.account.node
        assert all(node.available(key) >= 0 for key in workload.account.usage)
        wanted = 0 if node.spec.quota_only else sum(a.count for a in admission.pod_sets)
        placed = len(self.held(name)) + len(workload.running())
        assert len(self.held(name)) <= wanted <= placed, (
            "a Workload was admitted with room for a part"
        )
