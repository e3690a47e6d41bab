"""The cluster as watches show it, with every version kept, so that no brief state is missed."""

import asyncio
from collections import defaultdict

KINDS = ("Workload", "Job", "JobSet", "SparkCluster", "Pod", "ClusterQueue", "LocalQueue")


class Mirror:
    def __init__(self, api):
        self._api = api
        self._now = defaultdict(dict)
        self._past = defaultdict(list)
        self.changed = asyncio.Queue()
        """The namespace of each change."""

    def all(self, kind, namespace=None):
        return list(self._now[kind, namespace].values())

    def get(self, kind, name, namespace=None):
        return self._now[kind, namespace].get(name)

    def history(self, kind, namespace):
        return self._past[kind, namespace]

    async def follow(self, kind):
        start = {}
        while True:
            async for change, item in self._api.watch(kind, **start):
                meta = item["metadata"]
                key, start = (
                    (kind, meta.get("namespace")),
                    {"resourceVersion": meta["resourceVersion"]},
                )
                self._past[key].append(item)
                self._now[key][meta["name"]] = item
                if change == "DELETED":
                    del self._now[key][meta["name"]]
                self.changed.put_nowait(meta.get("namespace"))
            await asyncio.sleep(0.1)
