"""From the engine's record of a wait to what a person can do about it."""

from collections.abc import Iterator

from moorage_api.quantity import human_quantity, human_resources
from moorage_api.v1 import query_pb2 as pb
from moorage_core.engine.admission.workload import Wait as AdmissionWait
from moorage_core.engine.planning import could_ever_fit
from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Application, Ask, Blocker, WaitReason, split_key
from moorage_core.model.resource import covers
from moorage_core.pending.lanes import Job
from moorage_core.pending.reporter import RESERVED_NODES, nodes_by_reason
from moorage_core.query import workloads
from moorage_core.query.lookup import fitted
from moorage_core.query.waits import Wait
from moorage_core.quota.kueue.queues import ClusterQueue

_CAUSES = {
    WaitReason.NO_NODE: "for room on nodes",
    WaitReason.QUOTA: "for quota",
    WaitReason.APPLICATION_LIMIT: "behind a limit on applications",
    WaitReason.USER_LIMIT: "behind a user's or group's limit",
    WaitReason.INACTIVE: "suspended or held",
    WaitReason.GANG: "for the rest of a gang",
    WaitReason.UNSUPPORTED: "unable to start as configured",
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
    if workload := wait.workload:
        if workload.told:
            add_admission_advice(answer, s, workload.queue, workload.told)
        elif workload.spec.blocked:
            answer.remedies.append("Remove the cause above. For a suspension: moorage resume.")
        else:
            answer.remedies.append("Set the Workload's spec.active to true.")
        return
    if blocker.reason in (WaitReason.NO_NODE, WaitReason.QUOTA) and wait.ask:
        answer.preemption = s.preemption.note(wait.ask)
    if blocker.reason is WaitReason.NO_NODE:
        reasons = _refusals(s, app, wait.ask) if wait.ask else {}
        answer.nodes_by_reason.update(reasons)
        answer.remedies.extend(_for_room(s, wait.ask, blocker, reasons))
    elif remedy := _REMEDIES.get(blocker.reason):
        answer.remedies.append(remedy)
    elif blocker.queue:
        _add_limit(answer, blocker, hopeless=blocker.requested > blocker.limit)


def add_admission_advice(
    answer: pb.Explanation, s: Scheduler, queue: ClusterQueue, wait: AdmissionWait
) -> None:
    answer.preemption = workloads.preemption_note(queue, wait)
    if remedy := workloads.REMEDIES.get(wait.reason):
        answer.remedies.append(remedy)
    for each in workloads.shortages(s, queue, wait):
        _add_limit(answer, each, hopeless=each.requested > queue.queue.max.get(each.resource, 0))


def _add_limit(answer: pb.Explanation, blocker: Blocker, hopeless: bool) -> None:
    answer.shortfalls.append(_shortfall(blocker))
    answer.remedies.extend(_for_limit(blocker, answer.shortfalls[-1], hopeless))


def _refusals(s: Scheduler, app: Application, ask: Ask) -> dict[str, int]:
    """The engine counts every reserved node as another job's, also those of the pod's own gang."""
    reasons = nodes_by_reason(s, ask)
    requests = ask.shape.requests
    own = sum(
        covers(node.free, requests) and not covers(node.room, requests)
        for each in s.reservations.held.values()
        if each.app is app and isinstance(each.holder, Job)
        for node in each.claim.amounts
    )
    if own := min(own, reasons.get(RESERVED_NODES, 0)):
        reasons[RESERVED_NODES] -= own
        reasons["node(s) have room, which is reserved for it"] = own
    return {reason: nodes for reason, nodes in reasons.items() if nodes}


def _shortfall(blocker: Blocker) -> pb.Shortfall:
    flavor, resource = split_key(blocker.resource)
    requested = blocker.requested or 1
    amounts = {"limit": blocker.limit, "used": blocker.used, "requested": requested}
    amounts["missing"] = blocker.used + requested - blocker.limit
    shortfall = pb.Shortfall(
        queue=blocker.queue, flavor=flavor, resource=resource or "applications"
    )
    for name, amount in fitted(amounts).items():
        setattr(shortfall, name, amount)
    return shortfall


def _for_limit(blocker: Blocker, short: pb.Shortfall, hopeless: bool) -> Iterator[str]:
    def amount(value: int) -> str:
        return human_quantity(short.resource, value)

    personal = blocker.reason is WaitReason.USER_LIMIT
    owner = f"{blocker.detail} in {short.queue}" if personal else short.queue
    if flavor := short.flavor:
        owner += f" (flavor {flavor})"
    if hopeless:
        yield f"Ask for less {short.resource}: this is more than {owner} may ever use."
    elif short.resource == "applications":
        yield f"Wait for {count(short.missing, 'application')} of {owner} to end."
    else:
        yield f"Wait for pods of {owner} to free {amount(short.missing)} {short.resource}."
    needed = amount(short.used + short.requested)
    yield f"Raise the limit on {short.resource} of {owner} to {needed}."


def _for_room(
    s: Scheduler, ask: Ask | None, blocker: Blocker, reasons: dict[str, int]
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
    if RESERVED_NODES in reasons:
        yield "Declare a run-time limit short enough to end before the reserved room is due."
    for word, remedy in _RULE_REMEDIES.items():
        if any(word in reason.lower() for reason in reasons):
            yield remedy
