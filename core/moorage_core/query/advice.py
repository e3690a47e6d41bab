"""From the engine's record of a wait to what a person can do about it."""

from collections.abc import Iterator
from math import ceil

from moorage_api.quantity import fractional, human_quantity, human_resources, rounded_up
from moorage_api.v1 import query_pb2 as pb
from moorage_core.config.settings import BUDGET
from moorage_core.engine.scheduler import Scheduler
from moorage_core.filters import Reason
from moorage_core.jobs.workload import Workload
from moorage_core.model import Ask, Blocker, WaitReason, split_key
from moorage_core.pending.sentences import AVOID_MAINTENANCE, RESERVED_NODES, nodes_by_reason
from moorage_core.placement.request import PodSetRequest
from moorage_core.placement.room import could_ever_fit
from moorage_core.query.names import queue_title
from moorage_core.query.waits import Wait
from moorage_core.quota.kueue.account import shortfall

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
    WaitReason.BLOCKED: "not ready to be scheduled",
    WaitReason.BUDGET: "for a budget",
}
_ANY_JOBS_REMEDIES = {
    WaitReason.BUDGET: (
        "Wait until the budget returns, or use another queue.",
        f"Raise {BUDGET} of {{queue}}.",
    ),
}
_REMEDIES = {
    WaitReason.INACTIVE: "Resume the job: moorage resume.",
    WaitReason.QUEUE_HELD: "Take moorage.io/paused out of the queue file.",
    WaitReason.GANG: "Create the gang's other pods, or lower its minimum.",
    WaitReason.UNSUPPORTED: "Remove the constraint, or give the pod to another scheduler.",
    WaitReason.RESERVED: "Wait for the job ahead to start, or give this one a higher priority.",
    WaitReason.BACKOFF: "It is tried again by itself. The pod's events say why the bind failed.",
    WaitReason.BLOCKED: "Wait for the above, or remove its cause. If it is a Workload, explain it.",
}
_WORKLOAD_REMEDIES = {
    WaitReason.NO_MATCHING_FLAVOR: (
        "Match a flavor's labels, taints and topology, and ask only for what the queue covers."
    ),
    WaitReason.MISCONFIGURED: "Create or correct the object that is named above.",
    WaitReason.QUEUE_HELD: "Clear the ClusterQueue's stopPolicy, or see its status.",
    WaitReason.NO_NODE: "Free or add room for all of its pods at once.",
    WaitReason.PREEMPTION: "Nothing: it starts when its victims have gone.",
    WaitReason.RESERVED: "Wait for the head of the queue, or raise this one's priority.",
    WaitReason.CHECKS: "See the Workload's status.admissionChecks.",
    WaitReason.PODS_READY: "Wait until the admitted Workloads' pods are ready.",
}


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def cause_of(blocker: Blocker | None) -> str:
    return _CAUSES[_shown(blocker.reason)] if blocker else "for a turn"


def _shown(reason: WaitReason) -> WaitReason:
    return reason if reason in _CAUSES else reason.for_pods


def add_advice(answer: pb.Explanation, s: Scheduler, wait: Wait) -> None:
    answer.summary, answer.preemption = wait.sentence, wait.preemption
    blocker = wait.blocker
    if blocker is None:
        return
    answer.reason = _shown(blocker.reason).name
    if remedies := _ANY_JOBS_REMEDIES.get(blocker.reason):
        answer.remedies.extend(each.format(queue=queue_title(blocker.queue)) for each in remedies)
    elif blocker.maintenance:
        answer.remedies.append(AVOID_MAINTENANCE)
    elif blocker.topology:
        answer.remedies.extend(_for_domain(blocker))
    elif wait.workload is not None:
        _for_admission(answer, wait.workload, blocker)
    elif blocker.reason is WaitReason.NO_NODE and _lacks_class_or_selector(s, wait.ask):
        answer.remedies.append("Create that class, or correct the request or its selector.")
    elif blocker.reason is WaitReason.NO_NODE:
        reasons = nodes_by_reason(s.cluster.nodes, wait.ask) if wait.ask else {}
        for reason, nodes in reasons.items():
            answer.nodes_by_reason[reason.text] += nodes
        answer.remedies.extend(_for_room(s, wait.ask, blocker, reasons))
    elif remedy := _REMEDIES.get(blocker.reason):
        answer.remedies.append(remedy)
    elif blocker.queue:
        _add_limit(answer, blocker, hopeless=blocker.requested > blocker.limit)
    if blocker.reserved:
        answer.remedies.append(_REMEDIES[WaitReason.RESERVED])
        answer.remedies.append(RESERVED_NODES.remedy)


def _lacks_class_or_selector(s: Scheduler, ask: Ask | None) -> bool:
    return bool(ask and s.cluster.filters.devices.obstacle(ask.shape.rules))


def _for_domain(blocker: Blocker) -> Iterator[str]:
    if blocker.reason is WaitReason.UNSUPPORTED:
        yield "Correct the level in its topology annotation, or create a Topology that has it."
        return
    lacking = count(int(blocker.requested - blocker.used), "more pod")
    yield f"Free or add room for {lacking} in one domain."
    yield "Require a wider level, or only prefer this one."


def _for_admission(answer: pb.Explanation, workload: Workload, blocker: Blocker) -> None:
    """A shortfall names the ClusterQueue or the cohort whose limit is in the way."""
    node = workload.account.node
    if remedy := _WORKLOAD_REMEDIES.get(blocker.reason):
        answer.remedies.append(remedy)
    elif workload.spec.blocked and not workload.spec.cluster_queue:
        answer.remedies.append("Create that LocalQueue, or correct the job's queue-name label.")
    elif blocker.reason is WaitReason.INACTIVE and not workload.spec.active:
        answer.remedies.append(
            "Queue it again: moorage resume, or set the Workload's spec.active to true."
        )
    elif workload.spec.blocked:
        answer.remedies.append("Remove the cause above. If that is a suspension: moorage resume.")
    for key, amount in dict(blocker.wanted).items():
        if limit := shortfall(node, key, amount):
            _add_limit(answer, limit, hopeless=amount > node.most(key))


def _add_limit(answer: pb.Explanation, blocker: Blocker, hopeless: bool) -> None:
    answer.shortfalls.append(_shortfall(blocker))
    answer.remedies.extend(_for_limit(blocker, answer.shortfalls[-1], hopeless))


def _shortfall(blocker: Blocker) -> pb.Shortfall:
    flavor, resource = split_key(blocker.resource)
    requested = blocker.requested or 1
    amounts = {"limit": blocker.limit, "used": blocker.used, "requested": requested}
    amounts["missing"] = blocker.used + requested - blocker.limit
    resource = resource or "applications"
    shortfall = pb.Shortfall(queue=blocker.queue, flavor=flavor, resource=resource)
    for name, amount in rounded_up(amounts).items():
        setattr(shortfall, name, amount)
    shortfall.exact.update(fractional(amounts))
    return shortfall


def _for_limit(blocker: Blocker, short: pb.Shortfall, hopeless: bool) -> Iterator[str]:
    def amount(value: float) -> str:
        return human_quantity(short.resource, value)

    personal = blocker.reason is WaitReason.USER_LIMIT
    owner = f"{blocker.detail} in {short.queue}" if personal else queue_title(short.queue)
    if flavor := short.flavor:
        owner += f" (flavor {flavor})"
    if hopeless:
        yield f"Ask for less {short.resource}: this is more than {owner} may ever use."
    elif short.resource == "applications":
        yield f"Wait for {count(short.missing, 'application')} of {owner} to end."
    else:
        missing = amount(short.exact.get("missing", short.missing))
        yield f"Wait for pods of {owner} to free {missing} {short.resource}."
    needed = amount(ceil(blocker.used + (blocker.requested or 1)))
    yield f"Raise the limit on {short.resource} of {owner} to {needed}."


def _for_room(
    s: Scheduler, ask: Ask | None, blocker: Blocker, reasons: dict[Reason, int]
) -> Iterator[str]:
    if blocker.requested:
        lacking = count(int(blocker.requested - blocker.used), "more pod")
        yield f"Free or add room for {lacking} of the gang."
    elif ask is not None:
        needs = human_resources({n: a for n, a in ask.shape.requests if n != "pods"}) or "a pod"
        yield f"Add a node that it may use, with room for {needs}."
        if any(reason.text.startswith(("Insufficient", "Too many")) for reason in reasons):
            possible = could_ever_fit(s.cluster.nodes, [PodSetRequest(ask, 1)])
            if possible:
                yield "Wait for pods to end on a node that it may use."
            else:
                yield "Ask for less: no node that it may use is large enough, even when empty."
    yield from dict.fromkeys(reason.remedy for reason in reasons if reason.remedy)
