"""The plain data that the engine works on."""

from moorage_core.model.application import (
    Account,
    Application,
    AppState,
    GangSpec,
    Outcome,
    OwnerName,
    PodSet,
)
from moorage_core.model.ask import Ask, AskState, Assigned, Binding, Shape, ShapeSpec
from moorage_core.model.blocker import Blocker, WaitReason
from moorage_core.model.labels import NO_LABELS, Labels
from moorage_core.model.node import Node, Taint
from moorage_core.model.partition import Partition
from moorage_core.model.queue import Queue, ledger_key, split_key
from moorage_core.model.resource import Amounts, Resource, amounts_of
from moorage_core.model.usage import Usage

__all__ = [
    "NO_LABELS",
    "Account",
    "Amounts",
    "AppState",
    "Application",
    "Ask",
    "AskState",
    "Assigned",
    "Binding",
    "Blocker",
    "GangSpec",
    "Labels",
    "Node",
    "Outcome",
    "OwnerName",
    "Partition",
    "PodSet",
    "Queue",
    "Resource",
    "Shape",
    "ShapeSpec",
    "Taint",
    "Usage",
    "WaitReason",
    "amounts_of",
    "ledger_key",
    "split_key",
]
