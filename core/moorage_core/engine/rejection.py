"""Whom a refused command concerns."""

from moorage_core.engine import commands as cmd
from moorage_core.model.decisions import Rejected, Subject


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
