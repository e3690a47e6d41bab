"""One partition: it puts the parts together, and hands each command to the one that it is for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from moorage_core.actions.admit import Admit
from moorage_core.actions.allocate import Allocate
from moorage_core.actions.attempt import Attempt
from moorage_core.actions.backfill import Backfill
from moorage_core.actions.caps import Caps
from moorage_core.actions.consolidate import Consolidate
from moorage_core.actions.evict import Evict
from moorage_core.actions.maintenance import Maintenance
from moorage_core.actions.over_max import Shrink
from moorage_core.actions.preempt import Preempt
from moorage_core.actions.reserve import Reserve
from moorage_core.actions.restart import Restart
from moorage_core.actions.stand_ins import StandIns
from moorage_core.cluster.cluster import Cluster
from moorage_core.config import PartitionConfig
from moorage_core.engine import commands as cmd
from moorage_core.engine.applications import Applications
from moorage_core.engine.commands import rejection
from moorage_core.engine.devices import Devices
from moorage_core.engine.job_runs import JobRuns
from moorage_core.engine.nodes import Nodes
from moorage_core.engine.pods import Pods
from moorage_core.engine.record import Record
from moorage_core.engine.schedule import Schedule
from moorage_core.engine.states import States
from moorage_core.engine.workloads import Workloads
from moorage_core.jobs.jobs import Jobs
from moorage_core.model import Application, AppState
from moorage_core.model.decisions import Decision
from moorage_core.model.errors import Refusal
from moorage_core.pending.pending import Pending
from moorage_core.pending.unschedulable import Unschedulable
from moorage_core.placement.timeline import Timeline
from moorage_core.quota.policies import Policies

_CHANGE_DEVICES = (cmd.PutDeviceObject, cmd.AddNode, cmd.UpdateNode)


class Scheduler:
    def __init__(
        self, config: PartitionConfig, emit: Callable[[Decision], None], instance_type_label: str
    ) -> None:
        self.cluster = cluster = Cluster(config, emit)
        self.name, self.partition, self.clock = cluster.name, cluster.partition, cluster.clock
        self.policies = policies = Policies(cluster)
        cluster_queues = policies.kueue.queues
        self.timeline = timeline = Timeline(cluster)
        self.jobs = jobs = Jobs()
        self.pending = pending = Pending(cluster, policies, timeline, jobs)

        self.evict = evict = Evict(cluster, jobs)
        self.allocate = allocate = Allocate(cluster, timeline, jobs, pending)
        self.admit = admit = Admit(cluster, cluster_queues, timeline, jobs)
        preempt = Preempt(cluster, policies, timeline, jobs, pending, evict)
        reserve = Reserve(cluster, timeline, jobs, admit, Backfill(cluster, jobs, evict))
        self.attempt = Attempt(
            timeline, admit, preempt, Consolidate(cluster, timeline, jobs, evict)
        )
        self._shrink = Shrink(cluster, jobs, evict)
        self.caps = caps = Caps(cluster, timeline, jobs, evict)
        unschedulable = Unschedulable(cluster, policies.kueue, timeline, pending)
        self._stand_ins = stand_ins = StandIns(cluster, jobs, pending, admit)
        actions = (self.attempt, allocate, preempt, reserve, Restart(cluster, evict), stand_ins)
        self.schedule = Schedule(cluster, pending, unschedulable, *actions)

        states = States(cluster, jobs, self._remove)
        self.record = Record(cluster, policies, runs := JobRuns(cluster, jobs))
        self.pods = pods = Pods(
            cluster, timeline, jobs, pending, allocate, preempt, states, caps, runs
        )
        self._applications = Applications(
            cluster, policies, jobs, pending, allocate, states, pods, caps
        )
        maintenance = Maintenance(cluster, jobs, evict)
        nodes = Nodes(
            cluster, timeline, allocate, pods, pending.order, maintenance, instance_type_label
        )
        self._devices = devices = Devices(cluster, jobs, allocate, nodes, pods)
        usage = policies.kueue.usage
        workloads = Workloads(
            cluster, cluster_queues, usage, jobs, pending, states, self._applications, caps, runs
        )
        self._instance_type_label = instance_type_label
        self._enabled = True
        self._heard: float | None = None  # when its client was last there, if it has gone
        self._handlers: dict[type[cmd.Command], Callable[[Any], None]] = {
            cmd.EndSnapshot: self._end_snapshot,
            cmd.SetScheduling: self._enable,
            cmd.AddNode: nodes.add,
            cmd.UpdateNode: nodes.update,
            cmd.RemoveNode: nodes.remove,
            cmd.AddApplication: self._applications.add,
            cmd.UpdateApplication: self._applications.update,
            cmd.RemoveApplication: self._applications.withdraw,
            cmd.PutAsk: pods.put,
            cmd.ReleaseAsk: pods.release,
            cmd.BindFailed: pods.bind_failed,
            cmd.PutObject: self._put_object,
            cmd.PutDeviceObject: lambda command: devices.put(command.message),
            cmd.PutBudget: lambda command: cluster.budgets.put(command.message),
            cmd.PutNamespaceQuota: lambda command: stand_ins.put_quota(command.message),
            cmd.UpdateUsage: lambda command: self.record.update(command.message),
            cmd.WorkloadCommand: lambda command: workloads.apply(command.message),
        }
        self.configure(config)

    @property
    def scheduling(self) -> bool:
        return self.schedule.enabled

    @property
    def has_snapshot(self) -> bool:
        return self.cluster.complete

    def apply(self, command: cmd.Command) -> None:
        if self.cluster.changes.devices and not isinstance(command, _CHANGE_DEVICES):
            self._devices.recount()
        try:
            self._handlers[type(command)](command)
        except Refusal as refusal:
            for decision in rejection(command, str(refusal)):
                self.cluster.emit(decision)
        if self.cluster.changes.started:
            self.pods.follow_started()

    def run(self, limit: int) -> bool:
        """Take up to `limit` steps. False means that it is now at rest."""
        step, shapes = self.schedule.step, self.cluster.shapes
        started = self.cluster.changes.started
        if self.cluster.changes.devices:
            self._devices.recount()
        for _ in range(limit):
            busy = step()
            if started:
                self.pods.follow_started()
            if shapes.unused:
                shapes.sweep()
            if not busy:
                return False
        return True

    def configure(self, config: PartitionConfig) -> None:
        self.allocate.retract()
        self.cluster.config, self.partition.draining = config, False
        with self.caps.reconfiguring(self.partition.applications.values()):
            self.policies.queue_file.configure(config)
            self.cluster.nodes.configure(config)
            self.evict.rate_limit.configure(config)
            self._applications.leave_recovery_queue()
        self._shrink.configured()

    def successor(self, yunikorn: bool) -> Scheduler:
        """An empty scheduler that awaits a snapshot, and keeps what no snapshot can tell it."""
        fresh = Scheduler(self.cluster.config, self.cluster.emit, self._instance_type_label)
        fresh.clock.now, fresh.cluster.yunikorn = self.clock.now, yunikorn
        fresh.schedule.enabled = fresh.cluster.complete = fresh.caps.is_live = False
        fresh.partition.draining = self.partition.draining
        fresh.evict.rate_limit = self.evict.rate_limit
        fresh._shrink.configured()
        fresh.record.inherit(self.record, self._heard or self.clock.now)
        fresh._applications.inherit(self._applications)
        return fresh

    def _enable(self, command: cmd.SetScheduling) -> None:
        if not command.enabled:
            self.allocate.retract()
        self._enabled = command.enabled
        self._heard = self.clock.now if self.cluster.complete and not command.enabled else None
        self._stand_ins.configure(command.max_stand_ins)
        self.schedule.enabled = self.cluster.complete and self._enabled

    def _end_snapshot(self, _: cmd.EndSnapshot) -> None:
        if not self.cluster.complete:  # past usage must not take its pods for new ones
            self.pending.catch_up()
        self.cluster.complete, self.schedule.enabled = True, self._enabled
        if self.policies.spending.in_use:
            self.policies.spending.review_at(self.clock.now)
        self.caps.is_live = True
        self._applications.end_snapshot()

    def _put_object(self, command: cmd.PutObject) -> None:
        try:
            self.cluster.filters.put_object(command.message)
        except ValueError as error:
            raise Refusal(str(error)) from None

    def _remove(self, app: Application, state: AppState, message: str) -> None:
        self._applications.remove(app, state, message)
