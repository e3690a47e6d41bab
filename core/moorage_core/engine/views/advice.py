"""From the engine's record of a wait to what a person can do about it."""

from collections.abc import Iterator

from moorage_api.quantity import human_quantity, human_resources
from moorage_api.v1 import query_pb2 as pb
from moorage_core.engine.planning import could_ever_fit
from moorage_core.engine.scheduler import Scheduler
from moorage_core.engine.views.lookup import fitted
from moorage_core.engine.views.waits import Wait
from moorage_core.engine.waiting import nodes_by_reason
from moorage_core.model import Application, Ask, Blocker, WaitReason, split_key

_CAUSES = {
    WaitReason.NO_NODE: "for room on nodes",
    WaitReason.QUOTA: "for quota",
    WaitReason.APPLICATION_LIMIT: "behind a limit on applications",
    WaitReason.USER_LIMIT: "behind a user's or group's limit",
    WaitReason.INACTIVE: "suspended",
    WaitReason.GANG: "for the rest of a gang",
    WaitReason.UNSUPPORTED: "with an unsupported constraint",
    WaitReason.RESERVED: "behind another job",
    WaitReason.BACKOFF: "after a failed bind",
}
_REMEDIES = {
    WaitReason.INACTIVE: "Resume the job: moorage resume.",
    WaitReason.GANG: "Create the gang's other pods, or lower its minimum.",
    WaitReason.UNSUPPORTED: "Remove the constraint, or give the pod to another scheduler.",
    WaitReason.RESERVED: "Wait for the job ahead to start, or give this one a higher priority.",
    WaitReason.BACKOFF: "It is tried again by itself. The pod's events say why the bind failed.",
}
_RULE_REMEDIES = {
    "taint": "Tolerate the taint that keeps it off some nodes.",
    "unschedulable": "Uncordon the nodes that are cordoned.",
    "node affinity": "Label more nodes to match its selector or affinity, or loosen them.",
    "ports": "Use another host port, or wait for the pod that has it.",
    "pod affinity": "Start the pods that it must be near.",
    "anti-affinity": "Add nodes in other topology domains, or loosen the anti-affinity.",
    "spread": "Add room in the emptier topology domains, or raise maxSkew.",
    "volume": "Check that its claims are bound, and can attach where there is room.",
}


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def cause_of(blocker: Blocker | None) -> str:
    return _CAUSES[blocker.reason] if blocker else "for a turn"


def add_advice(answer: pb.Explanation, s: Scheduler, app: Application, wait: Wait) -> None:
    answer.summary = wait.sentence
    blocker = wait.blocker
    if blocker is None:
        return
    answer.reason = blocker.reason.name
    if blocker.reason is WaitReason.NO_NODE:
        reasons = nodes_by_reason(s, wait.ask) if wait.ask else {}
        answer.nodes_by_reason.update(reasons)
        answer.remedies.extend(_for_room(s, app, wait.ask, blocker, reasons))
    elif remedy := _REMEDIES.get(blocker.reason):
        answer.remedies.append(remedy)
    elif blocker.queue:
        answer.shortfalls.append(_shortfall(blocker))
        answer.remedies.extend(_for_limit(blocker, answer.shortfalls[-1]))


def _shortfall(blocker: Blocker) -> pb.Shortfall:
    resource = split_key(blocker.resource)[1] or "applications"
    requested = blocker.requested or 1
    amounts = {"limit": blocker.limit, "used": blocker.used, "requested": requested}
    amounts["missing"] = blocker.used + requested - blocker.limit
    shortfall = pb.Shortfall(queue=blocker.queue, resource=resource)
    for name, amount in fitted(amounts).items():
        setattr(shortfall, name, amount)
    return shortfall


def _for_limit(blocker: Blocker, short: pb.Shortfall) -> Iterator[str]:
    def amount(value: int) -> str:
        return human_quantity(short.resource, value)

    personal = blocker.reason is WaitReason.USER_LIMIT
    owner = f"{blocker.detail} in {short.queue}" if personal else short.queue
    if short.requested > short.limit:
        yield f"Ask for {amount(short.limit)} {short.resource} at most: waiting will not help."
    elif short.resource == "applications":
        yield f"Wait for {count(short.missing, 'application')} of {owner} to end."
    else:
        yield f"Wait for pods of {owner} to free {amount(short.missing)} {short.resource}."
    needed = amount(short.used + short.requested)
    yield f"Raise the limit on {short.resource} of {owner} to {needed}."


def _for_room(
    s: Scheduler, app: Application, ask: Ask | None, blocker: Blocker, reasons: dict[str, int]
) -> Iterator[str]:
    if blocker.requested:
        lacking = count(blocker.requested - blocker.used, "more pod")
        yield f"Free or add room for {lacking} of the gang."
    elif ask is not None:
        needs = human_resources({n: a for n, a in ask.shape.requests if n != "pods"}) or "a pod"
        yield f"Add a node that it may use, with room for {needs}."
        if any(reason.startswith(("Insufficient", "Too many")) for reason in reasons):
            possible = could_ever_fit(s, [ask])
            yield (
                "Wait for pods to end on a node that it may use."
                if possible
                else "Ask for less: no node that it may use is large enough, even when empty."
            )
    if any("reserved" in reason for reason in reasons):
        yield "Declare a run-time limit short enough to end before the reserved room is due."
    for word, remedy in _RULE_REMEDIES.items():
        if any(word in reason.lower() for reason in reasons):
            yield remedy
