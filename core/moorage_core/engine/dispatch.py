"""Which part of a scheduler handles each command, and whom the command concerns."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from moorage_core.engine import commands as cmd
from moorage_core.model.decisions import Rejected, Subject
from moorage_core.model.errors import Refusal

if TYPE_CHECKING:
    from moorage_core.engine.scheduler import Scheduler


def handlers(s: Scheduler) -> dict[type[cmd.Command], Callable[[Any], None]]:
    def put_object(command: cmd.PutObject) -> None:
        try:
            s.fit.put_object(command.message)
        except ValueError as error:
            raise Refusal(str(error)) from None

    return {
        cmd.EndSnapshot: lambda _: s.end_snapshot(),
        cmd.SetScheduling: lambda command: s.enable(command.enabled),
        cmd.AddNode: s.nodes.add,
        cmd.UpdateNode: s.nodes.update,
        cmd.RemoveNode: s.nodes.remove,
        cmd.AddApplication: s.applications.add,
        cmd.UpdateApplication: s.applications.update,
        cmd.RemoveApplication: s.applications.withdraw,
        cmd.PutAsk: s.asks.put,
        cmd.ReleaseAsk: s.asks.release,
        cmd.BindFailed: s.asks.bind_failed,
        cmd.PutObject: put_object,
        cmd.PutBudget: lambda command: s.preemption.put_budget(command.message),
        cmd.WorkloadCommand: lambda command: s.admission.apply(command.message),
    }


def rejection(command: cmd.Command, cause: str) -> list[Rejected]:
    """Nothing, for a removal: what it names is not there either way."""
    partition = command.partition
    match command:
        case cmd.AddNode():
            return [Rejected(partition, Subject.NODE, command.uid or command.name, cause)]
        case cmd.UpdateNode():
            return [Rejected(partition, Subject.NODE, command.uid, cause)]
        case cmd.AddApplication() | cmd.UpdateApplication():
            return [Rejected(partition, Subject.APPLICATION, command.application, cause)]
        case cmd.WorkloadCommand():
            return [Rejected(partition, Subject.APPLICATION, command.message.application, cause)]
        case cmd.PutAsk():
            return [Rejected(partition, Subject.ASK, command.key, cause, command.application)]
        case cmd.PutObject() | cmd.PutBudget():
            return [Rejected(partition, Subject.OBJECT, "", cause)]
    return []
