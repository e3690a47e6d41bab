"""Fair sharing in Kueue's objects: weights go to the core, and shares and past usage come back."""

from contextlib import suppress

import msgspec

from moorage_api.quantity import QuantityError, format_number, parse_number
from moorage_api.v1 import workloads_pb2 as pb
from moorage_shim.kube.meta import Fields, format_time
from moorage_shim.workloads.api.conditions import stored_time
from moorage_shim.workloads.api.queues import FairSharing, LocalQueue
from moorage_shim.workloads.api.workload import Json

_PAST = "admissionFairSharingStatus"


class _StoredPast(Fields):
    consumed_resources: dict[str, str | int] = msgspec.field(default_factory=dict)
    last_update: str | None = None


def weight(sharing: FairSharing | None) -> float | None:
    """None stands for 1. One that cannot be read is reported by `unreadable_weight`."""
    with suppress(QuantityError):
        return parse_number(str(sharing.weight)) if sharing else None
    return None


def unreadable_weight(sharing: FairSharing | None) -> list[str]:
    return [f"the weight {sharing.weight}"] if sharing and weight(sharing) is None else []


def local_queue_message(queue: LocalQueue) -> pb.LocalQueue:
    message = pb.LocalQueue(name=queue.metadata.key, weight=weight(queue.spec.fair_sharing))
    with suppress(msgspec.ValidationError, QuantityError):  # Only a hand-written status fails.
        stored = msgspec.convert((queue.status.fair_sharing or {}).get(_PAST, {}), _StoredPast)
        consumed = {name: parse_number(str(n)) for name, n in stored.consumed_resources.items()}
        if time := max(stored_time(stored.last_update), 0):
            message.past.CopyFrom(pb.PastUsage(consumed=consumed, time=time))
    return message


def status_of(usage: pb.QueueUsage, stored: Json | None) -> Json | None:
    """`status.fairSharing`. A LocalQueue's time moves only with its amounts, to spare writes."""
    if usage.HasField("weighted_share"):
        return {"weightedShare": usage.weighted_share}
    if not usage.HasField("past"):
        return None
    consumed = {name: format_number(amount) for name, amount in usage.past.consumed.items()}
    before = (stored or {}).get(_PAST)
    if not consumed and isinstance(before, dict) and before.get("consumedResources") == {}:
        return stored
    past = {"consumedResources": consumed, "lastUpdate": format_time(usage.past.time)}
    return {"weightedShare": 0, _PAST: past}  # Kueue's schema requires the share here too.
