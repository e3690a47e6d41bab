"""Usage from the pods' own times, against the record and against Prometheus."""

import asyncio
import json
import time
from collections import Counter
from datetime import datetime

from tests.e2e.faults.state import is_done, owner
from tests.support import condition, eventually, run_moorage

TOLERANCE = 0.01
COUNTER = 'moorage_usage_resource_seconds_total{resource="cpu"}'


class OwnTimes:
    """Every pod takes one core, from its PodScheduled time until it was no longer Ready."""

    def __init__(self, kubelet):
        self._began = time.time()
        self._queues, self._runs, self._finished = {}, {}, {}
        finish = kubelet.finish

        async def noting(pod, **how):
            self._finished.setdefault(pod["metadata"]["uid"], time.time() // 1)
            await finish(pod, **how)

        kubelet.finish = noting

    def note(self, change, item):
        if item["kind"] == "Workload":
            self._queues[owner(item)] = item["spec"]["queueName"]
        elif item["spec"].get("nodeName"):
            queue = item["metadata"].get("labels", {}).get("queue")
            run = {"queue": queue, "owner": owner(item), "start": _time(item, "PodScheduled")}
            run = self._runs.setdefault(item["metadata"]["uid"], run)
            if is_done(item):
                run.setdefault("end", _time(item, "Ready"))
            elif change == "DELETED":
                run.setdefault("end", time.time() // 1)

    def listed(self, pods):
        """Those that are missing went as the API server did. Their kubelet knows their ends."""
        for uid in self._runs.keys() - {pod["metadata"]["uid"] for pod in pods}:
            self._runs[uid].setdefault("end", self._finished.get(uid, time.time() // 1))

    async def check(self, kubeconfig, prometheus):
        """Call it once every pod has been told to go. Returns the figures, in core-seconds."""
        await eventually(lambda: all("end" in run for run in self._runs.values()))
        own = Counter()
        for run in self._runs.values():
            own[run["queue"] or self._queues[run["owner"]]] += run["end"] - run["start"]
        last = max(run["end"] for run in self._runs.values())

        async def recorded():
            done = await asyncio.to_thread(
                run_moorage, "usage", "--json", "--kubeconfig", kubeconfig
            )
            answer = json.loads(done.stdout)
            rows = answer["rows"] if answer["recorded_until"] >= last else ()
            return Counter({row["queue"]: row["core_hours"] * 3600 for row in rows})

        record = await eventually(recorded, interval=1)

        async def is_scraped():
            [(_, total)] = await prometheus.query(f"sum(min without (instance) ({COUNTER}))")
            return total >= record.total() - 1

        await eventually(is_scraped)
        window = f"{COUNTER}[{time.time() - self._began:.0f}s]"
        [(_, increase)] = await prometheus.query(
            f"sum(max without (instance) (increase({window})))"
        )
        figures = {"pods": len(self._runs), "own": own, "record": record, "increase": increase}
        figures["totals"] = {"own": own.total(), "record": record.total()}
        misplaced = sum(abs(record[queue] - own[queue]) for queue in record | own)
        assert misplaced <= TOLERANCE * own.total(), figures
        assert abs(increase - own.total()) <= TOLERANCE * own.total(), figures
        assert not await prometheus.query(f"resets({window}) > 0")
        return figures


def _time(pod, kind):
    return datetime.fromisoformat(condition(pod, kind)["lastTransitionTime"]).timestamp()
