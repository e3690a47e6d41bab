"""Follows the API server, and has every revision of the pods and Workloads checked.

Both kinds are in one etcd, so their resource versions put all their changes in one order.
"""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict, deque

import aiohttp
import anyio

from moorage_cli.cluster.objects import condition
from tests.e2e.faults import checker
from tests.e2e.faults.state import KINDS, State, admission, is_true, owner
from tests.e2e.faults.usage import OwnTimes
from tests.support import ApiError

API_DOWN = (aiohttp.ClientError, ApiError)
ADMISSION, EVICTION = "admission", "eviction"


async def read_state(api):
    """Both kinds at one revision, and that revision."""
    paths = [(await api.kind(kind)).path() for kind in KINDS]
    pods = await api.request("GET", paths[0])
    version = pods["metadata"]["resourceVersion"]
    exact = {"resourceVersion": version, "resourceVersionMatch": "Exact"}
    workloads = await api.request("GET", paths[1], params=exact)
    return (pods["items"], workloads["items"]), version


class History:
    def __init__(self, api, kubelet):
        self._api = api
        self._news = defaultdict(anyio.Event)
        self._recent = deque(maxlen=50_000)
        self.latest = State()
        """What has been heard, where one kind may be ahead of the other."""
        self.counts = Counter()
        self.own_times = OwnTimes(kubelet)

    async def next(self, what):
        """Return just after the next ADMISSION or EVICTION of a Workload is stored."""
        await self._news[what].wait()

    def story(self):
        return "\n".join(self._recent)

    async def run(self):
        """A restarted API server cannot resume a watch, so each start is from a list."""
        while True:
            with contextlib.suppress(*API_DOWN):
                await self._follow(*await read_state(self._api))
            await asyncio.sleep(0.05)

    def check_the_rest(self):
        """Call it when nothing changes any more, so that neither watch has anything to come."""
        self._check_while(any)

    async def _follow(self, lists, version):
        self.latest, self._checked = State(*lists), State(*lists)
        self._unchecked = {kind: deque() for kind in KINDS}
        for kind, items in zip(KINDS, lists, strict=True):
            for item in items:
                self._record("LISTED", item | {"kind": kind})
        self.own_times.listed(lists[0])
        checker.check_limits(self._checked)

        async def watch(kind):
            with contextlib.suppress(*API_DOWN):
                async for change, item in self._api.watch(kind, resourceVersion=version):
                    self._notice(self.latest.apply(change, item), item)
                    self._record(change, item)
                    self._unchecked[kind].append((change, item))
                    self._check_while(all)
            watches.cancel_scope.cancel()

        async with anyio.create_task_group() as watches:
            for kind in KINDS:
                watches.start_soon(watch, kind)

    def _check_while(self, enough):
        while enough(lines := self._unchecked.values()):
            first = min(filter(None, lines), key=lambda line: _revision(line[0][1]))
            change, item = first.popleft()
            self.counts["revisions checked"] += 1
            checker.check_change(self._checked.apply(change, item), item)
            checker.check_limits(self._checked)

    def _record(self, change, item):
        self.own_times.note(change, item)
        self._recent.append(f"{time.strftime('%X')} {_describe(change, item)}")

    def _notice(self, earlier, item):
        if admission(item) and not admission(earlier):
            self._announce(ADMISSION, "admissions")
        if is_true(item, "Evicted") and not is_true(earlier, "Evicted"):
            cause = "Preempted" if is_true(item, "Preempted") else "Evicted"
            self._announce(EVICTION, f"evictions: {condition(item, cause)['reason']}")

    def _announce(self, what, count):
        self.counts[count] += 1
        self._news.pop(what, anyio.Event()).set()


def _revision(item):
    return int(item["metadata"]["resourceVersion"])


def _describe(change, item):
    meta, spec, status = item["metadata"], item["spec"], item.get("status", {})
    if item["kind"] == "Pod":
        facts = [meta["name"], spec.get("nodeName"), status["phase"]]
    else:
        facts = [owner(item), spec["queueName"], spec["podSets"][0]["count"], spec.get("priority")]
        facts += [spec.get("active"), status.get("reclaimablePods")]
    facts += [
        "{type}={status}/{0}".format(c.get("reason"), **c) for c in status.get("conditions", ())
    ]
    facts += [meta.get("deletionTimestamp"), condition(item, "PodScheduled").get("message")]
    told = " ".join(str(fact) for fact in facts if fact is not None)
    return f"{_revision(item)} {change} {item['kind']} {told}"
