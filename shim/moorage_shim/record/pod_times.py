"""When pods started and ended by their own accounts, kept until the record has them.

A core that has restarted learns of an ended pod from here alone.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from moorage_api.errors import MoorageError
from moorage_api.v1 import usage_pb2 as pb
from moorage_shim.kube.meta import parse_time
from moorage_shim.kube.objects import Pod
from moorage_shim.plugin import Payer
from moorage_shim.translate import yunikorn
from moorage_shim.translate.cost import pod_cost
from moorage_shim.translate.gangs import TASK_GROUP_NAME
from moorage_shim.translate.pods import application_key, bind_time
from moorage_shim.translate.submission import submission

MAX_ENDED = 100_000
# One pod must not make a command too large for the core, and so cost the others their times.
_MOST_ITEMS, _LONGEST = 16, 253


class PodTimes:
    def __init__(
        self, schedules: Callable[[Pod], bool], payer_of: Callable[[Pod], Payer | None]
    ) -> None:
        self._schedules, self._payer_of = schedules, payer_of
        self._until = 0.0
        #: Not looked at yet, by UID: pods that have a node, each with its end or 0.
        self._news: dict[str, tuple[Pod, float]] = {}
        #: Those of them that had been seen without a node, which the core may have placed.
        self._bound: set[str] = set()
        self._ended: dict[str, pb.PodTimes] = {}
        #: Of running pods. A deleted Job's Workload may go before they do.
        self._payers: dict[str, Payer] = {}

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        """Call it before the Workloads' controller, which forgets a pod that has gone."""
        if new is not None:
            if new.spec.node_name and not (old and old.spec.node_name):
                self._news[new.metadata.uid] = (new, 0)
                self._bound.update([new.metadata.uid] if old else ())
        elif old is not None and old.spec.node_name:
            deadline = parse_time(old.metadata.deletion_timestamp) or time.time()
            if payer := self._payer_of(old):
                self._payers[old.metadata.uid] = payer
            self._end(old, _own_end(old) or min(deadline, time.time()) // 1)

    def on_finished(self, pod: Pod) -> bool:
        """It may have finished while no shim was watching."""
        if pod.spec.node_name and (end := _own_end(pod)) > self._until:
            self._end(pod, end)
        return False

    def stored(self, until: float) -> None:
        self._until = until
        self._ended = {uid: each for uid, each in self._ended.items() if each.end > until}

    def take(self, *, again: bool = False) -> list[pb.PodTimes]:
        """What has happened since the last call; `again`, also all that the record lacks."""
        times = list(self._ended.values()) if again else []
        news, bound, self._news, self._bound = self._news, self._bound, {}, set()
        for uid, (pod, end) in news.items():
            payer = self._payers.pop(uid, None) or self._payer_of(pod)
            if not (payer or self._schedules(pod)):
                continue
            if not end:
                self._payers.update({uid: payer} if payer else {})
                if uid in bound:
                    times.append(pb.PodTimes(key=uid, start=bind_time(pod)))
            elif end > self._until and uid not in self._ended:
                times.append(each := _describe(pod, end, payer))
                if len(self._ended) < MAX_ENDED:
                    self._ended[uid] = each
        return times

    def _end(self, pod: Pod, end: float) -> None:
        self._bound.discard(uid := pod.metadata.uid)
        if len(self._news) < MAX_ENDED or uid in self._news:
            self._news[uid] = (pod, max(min(end, time.time()), bind_time(pod)))
        else:
            self._payers.pop(uid, None)


def _own_end(pod: Pod) -> float:
    """0 if it has not finished, or does not say when."""
    if not pod.finished:
        return 0
    ends = (each.state.terminated for each in pod.status.container_statuses if each.state)
    last = max((parse_time(each.finished_at) for each in ends if each), default=0)
    return last if pod.status.container_statuses else parse_time(pod.status.unready_since)


def _describe(pod: Pod, end: float, payer: Payer | None) -> pb.PodTimes:
    meta = pod.metadata
    times = pb.PodTimes(key=meta.uid, start=bind_time(pod), end=end, node=pod.spec.node_name)
    with suppress(MoorageError):
        times.requests.update(islice(pod_cost(pod.spec, pod.status).items(), _MOST_ITEMS))
    if payer is not None:
        times.cluster_queue, times.user = payer.cluster_queue, payer.user[:_LONGEST]
        times.flavors.update(payer.flavors)
        return times
    submitted = submission(pod)
    user, groups = yunikorn.parse_user(submitted.user_info)
    times.queue, times.user = submitted.queue[:_LONGEST], user[:_LONGEST]
    times.namespace = meta.namespace
    times.groups.extend(each[:_LONGEST] for each in groups[:_MOST_ITEMS] or (user,))
    if not (TASK_GROUP_NAME in meta.annotations or application_key(pod, submitted).group):
        times.name, times.priority = meta.name, pod.spec.priority
        times.created = max(parse_time(meta.creation_timestamp), 0)
    return times
