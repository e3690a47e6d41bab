"""When pods started and ended by their own accounts, kept until the record has them.

A core that has restarted learns of an ended pod from here alone.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

import anyio
from msgspec import DecodeError

from moorage_api.errors import MoorageError
from moorage_api.v1 import usage_pb2 as pb
from moorage_shim.kube.errors import GoneError, KubeError
from moorage_shim.kube.meta import parse_time
from moorage_shim.kube.objects import Pod
from moorage_shim.kube.watch import Watch
from moorage_shim.plugin import Payer
from moorage_shim.record.replay import RETRY_SECONDS
from moorage_shim.translate import yunikorn
from moorage_shim.translate.cost import pod_cost
from moorage_shim.translate.gangs import TASK_GROUP_NAME
from moorage_shim.translate.pods import application_key, bind_time
from moorage_shim.translate.shapes import ShapeCompiler
from moorage_shim.translate.submission import submission
from moorage_shim.workloads.api.names import CLUSTER_QUEUE_LABEL, WORKLOAD_ANNOTATION

MAX_ENDED = 100_000
MAX_VANISHED, LOOK_UP_SECONDS = 1000, 10.0
"""The last states of so many pods are looked up, for so long. The others' ends are estimated."""
SHORT_GAP_SECONDS = 0.5
"""After a shorter gap in the watch, an estimate is as good."""
# One pod must not make a command too large for the core, and so cost the others their times.
_MOST_ITEMS, _LONGEST, _MOST_RULE_BYTES = 16, 253, 4096


class PodTimes:
    def __init__(
        self,
        schedules: Callable[[Pod], bool],
        payer_of: Callable[[Pod], Payer | None],
        watch: Watch[Pod],
    ) -> None:
        self._schedules, self._payer_of, self._watch = schedules, payer_of, watch
        self._until = 0.0
        self._shapes = ShapeCompiler()
        #: Not looked at yet, by UID: pods that have a node, each with its end or 0.
        self._news: dict[str, tuple[Pod, float]] = {}
        #: Those of them that had been seen without a node, which the core may have placed.
        self._bound: set[str] = set()
        #: Each with the time at which it was first told. A core may have counted it until then,
        #: so it is kept until the record has passed that time, and not only its end.
        self._ended: dict[str, tuple[pb.PodTimes, float]] = {}
        #: Of running pods. A deleted Job's Workload may go before they do.
        self._payers: dict[str, Payer] = {}
        #: Those that a list lacked: each as last seen, the watch's version then, and a likely end.
        self._vanished: list[tuple[Pod, str, float]] = []

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        """Call it before the Workloads' controller, which forgets a pod that has gone."""
        if new is not None:
            if new.spec.node_name and not (old and old.spec.node_name):
                self._news[new.metadata.uid] = (new, 0)
                self._bound.update([new.metadata.uid] if old else ())
        elif old is not None:
            self._on_gone(old, max(time.monotonic() - self._watch.missed_since, 0))

    async def look_up_vanished(self) -> None:
        """Call it before `take`, which leaves them out until then."""
        deadline, vanished = time.monotonic() + LOOK_UP_SECONDS, self._vanished
        while vanished and self._watch.version:
            pod, since, end = entry = vanished[0]
            with suppress(GoneError, DecodeError), anyio.move_on_after(deadline - time.monotonic()):
                pod = await self._last_state(pod, since)
                end = _own_end(pod) or _forced_end(pod) or end
            vanished.remove(entry)
            self._end(pod, end)

    def on_finished(self, pod: Pod) -> bool:
        """It may have finished while no shim was watching."""
        if pod.spec.node_name and (end := _own_end(pod)) > self._until:
            self._end(pod, end)
        return False

    def on_replayed(self, pod: Pod, was_deleted: bool) -> None:
        """A version from before the first list."""
        end = _likely_end(pod, 0) if was_deleted and not pod.finished else _own_end(pod)
        if end and pod.spec.node_name:
            self._end(pod, end)

    def stored(self, until: float) -> None:
        self._until = until
        self._ended = {uid: each for uid, each in self._ended.items() if each[1] > until}

    def take(self, *, again: bool = False) -> list[pb.PodTimes]:
        """What has happened since the last call; `again`, also all that the record lacks."""
        times = [each for each, _ in self._ended.values()] if again else []
        now = time.time()
        news, bound, self._news, self._bound = self._news, self._bound, {}, set()
        for uid, (pod, end) in news.items():
            payer = self._payers.pop(uid, None) or self._payer_of(pod)
            if not (payer or self._schedules(pod)):
                continue
            if not end:
                self._payers.update({uid: payer} if payer else {})
                if uid in bound:
                    times.append(pb.PodTimes(key=uid, start=bind_time(pod)))
            elif now > self._until and uid not in self._ended:
                times.append(each := _describe(pod, end, payer))
                if each.name:
                    self._add_rules(each, pod)
                if len(self._ended) < MAX_ENDED:
                    self._ended[uid] = (each, now)
        return times

    def _add_rules(self, times: pb.PodTimes, pod: Pod) -> None:
        with suppress(MoorageError):
            rules = self._shapes.shape(pod).constraints
            if 0 < len(rules) <= _MOST_RULE_BYTES:
                times.constraints.MergeFromString(rules)

    async def _last_state(self, pod: Pod, since: str) -> Pod:
        """An API server that has just started refuses some requests."""
        while True:
            try:
                return await self._watch.last_state(pod, since)
            except GoneError:
                raise
            except KubeError:
                await anyio.sleep(RETRY_SECONDS)

    def _on_gone(self, pod: Pod, unseen_seconds: float) -> None:
        is_unknown = unseen_seconds > SHORT_GAP_SECONDS and not pod.finished
        if not (pod.spec.node_name or is_unknown):  # in a gap it may have been bound, too
            return
        if payer := self._payer_of(pod):
            self._payers[pod.metadata.uid] = payer
        end = _own_end(pod) or _likely_end(pod, unseen_seconds)
        if is_unknown and (payer or self._schedules(pod)) and len(self._vanished) < MAX_VANISHED:
            place = 0 if pod.spec.node_name else len(self._vanished)
            self._vanished.insert(place, (pod, self._watch.missed_version, end))
        else:
            self._end(pod, end)

    def _end(self, pod: Pod, end: float) -> None:
        self._bound.discard(uid := pod.metadata.uid)
        if pod.spec.node_name and (len(self._news) < MAX_ENDED or uid in self._news):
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


def _forced_end(pod: Pod) -> float:
    """When it was deleted with no grace period, or 0."""
    meta = pod.metadata
    return 0 if meta.deletion_grace_period_seconds else parse_time(meta.deletion_timestamp)


def _likely_end(pod: Pod, unseen_seconds: float) -> float:
    """Of one that has gone without a word: halfway through the time in which it can have ended."""
    now = time.time()
    latest = min(parse_time(pod.metadata.deletion_timestamp) or now, now)
    return (min(now - unseen_seconds, latest) + latest) / 2 // 1  # whole seconds, as its start is


def _describe(pod: Pod, end: float, payer: Payer | None) -> pb.PodTimes:
    meta = pod.metadata
    times = pb.PodTimes(key=meta.uid, start=bind_time(pod), end=end, node=pod.spec.node_name)
    with suppress(MoorageError):
        times.requests.update(islice(pod_cost(pod.spec, pod.status).items(), _MOST_ITEMS))
    if payer is not None:
        times.cluster_queue, times.user = payer.cluster_queue, payer.user[:_LONGEST]
        times.flavors.update(payer.flavors)
        times.workload = payer.workload
        return times
    submitted = submission(pod)
    user, groups = yunikorn.parse_user(submitted.user_info)
    times.user = user[:_LONGEST]
    if WORKLOAD_ANNOTATION in meta.annotations and CLUSTER_QUEUE_LABEL in meta.labels:
        times.cluster_queue = meta.labels[CLUSTER_QUEUE_LABEL]  # its Workload has been deleted
        times.workload = f"{meta.namespace}/{meta.annotations[WORKLOAD_ANNOTATION][:_LONGEST]}"
        return times
    times.queue, times.namespace = submitted.queue[:_LONGEST], meta.namespace
    times.groups.extend(each[:_LONGEST] for each in groups[:_MOST_ITEMS] or (user,))
    if not (TASK_GROUP_NAME in meta.annotations or application_key(pod, submitted).group):
        times.name, times.priority = meta.name, pod.spec.priority
        times.created = max(parse_time(meta.creation_timestamp), 0)
    return times
