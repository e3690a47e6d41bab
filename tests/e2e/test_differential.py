"""Moorage and the real kube-scheduler agree on the feasible nodes, and on the preferred ones.

MOORAGE_DIFFERENTIAL_SEEDS=0-400 runs those clusters instead of the first few.
"""

import json
import os
from collections import Counter

import anyio
import pytest

from tests.core.filters.generator import NAMESPACES, NODES, Generator
from tests.e2e.kube_oracle import kube_oracle
from tests.e2e.mirror import Mirror
from tests.support import namespace

SEEDS = range(*map(int, os.environ.get("MOORAGE_DIFFERENTIAL_SEEDS", "0-15").split("-")))
PROBES = 12
# kube-scheduler learns of each kind of object through its own watch, so a first answer can be
# about the cluster of a moment ago. A wrong rule stays wrong however long we wait.
PAUSES = (0, 0.1, 0.5, 2, 5)


class Scenario:
    """One random cluster, built on the API server and mirrored from what that stored."""

    def __init__(self, api, oracle, seed):
        self.api, self.oracle, self.seed = api, oracle, seed
        self.random = Generator(seed)
        self.storage = seed % 3 == 0
        self.stored = []
        self.nodes = NODES[: self.random.randint(3, 6)]
        self.mirror = Mirror()

    async def build(self):
        random = self.random
        for name in NAMESPACES:
            labels = {"team": None, **random.namespace(name)["metadata"]["labels"]}
            stored = await self.api.patch("Namespace", name, {"metadata": {"labels": labels}})
            self.stored.append(stored)
            self.mirror.put(stored)
        storage = random.storage_objects() if self.storage else []
        for manifest in [*map(random.node, self.nodes), *storage]:
            await self.create(manifest)
        for i in range(random.randint(0, 4 if self.storage else 12)):
            pod = random.pod(f"bound-{self.seed}-{i}", storage=self.storage, busy=0.2)
            pod["spec"]["nodeName"] = random.choice(self.nodes)
            await self.create(pod)

    async def create(self, manifest):
        stored = await self.api.create(manifest)
        kind, meta = stored["kind"], stored["metadata"]
        where = (kind, meta["name"], meta.get("namespace", "default"))
        if kind == "PersistentVolume":
            status = {"status": manifest["status"]}
            stored = await self.api.patch(kind, meta["name"], status, subresource="status")
        elif self.random.chance({"Pod": 0.15, "PersistentVolumeClaim": 0.03}.get(kind, 0)):
            await self.api.delete(*where, grace=3600)
            stored = await self.api.get(*where)
        self.stored.append(stored)
        self.mirror.put(stored)

    def probes(self):
        busy = 0.08 if self.storage else self.random.choice([0.15, 0.3, 0.45])
        names = (f"probe-{self.seed}-{i}" for i in range(PROBES))
        return {name: self.random.pod(name, storage=self.storage, busy=busy) for name in names}

    async def compare_feasible(self, probes):
        """Returns, for each probe, our scores of the nodes that both sides accept."""
        agreed = {}
        for pause in PAUSES:
            await anyio.sleep(pause)
            left = [probe for name, probe in probes.items() if name not in agreed]
            differing = []
            for stored, theirs in await self.oracle.feasible(left):
                name, ours = stored["metadata"]["name"], self.mirror.scores(stored)
                if ours.keys() == theirs:
                    agreed[name] = ours
                else:
                    differing.append(
                        f"ours {sorted(ours)}, theirs {sorted(theirs)}: {probes[name]}"
                    )
            if not differing:
                return agreed
        pytest.fail(self.describe(differing))

    async def compare_preferred(self, probe, scores):
        for pause in PAUSES:
            await anyio.sleep(pause)
            chosen = await self.oracle.choice(probe)
            if scores.get(chosen) == max(scores.values()):
                return
        pytest.fail(self.describe([f"ours {scores}, theirs {chosen}: {probe}"]))

    def describe(self, differing):
        for stored in self.stored:
            stored["metadata"].pop("managedFields", None)
        return "\n".join([*differing, f"in cluster {self.seed}:", *map(json.dumps, self.stored)])

    async def clear(self):
        async with anyio.create_task_group() as tasks:
            for stored in self.stored:
                if stored["kind"] != "Namespace":
                    tasks.start_soon(self.oracle.delete, stored)


@pytest.mark.timeout(240 + 10 * len(SEEDS))
async def test_the_same_nodes_are_feasible_and_preferred(control_plane, api):
    await api.create_all(namespace(name) for name in NAMESPACES[1:])
    seen = Counter()
    async with kube_oracle(control_plane, api) as oracle:
        for seed in SEEDS:
            scenario = Scenario(api, oracle, seed)
            await scenario.build()
            probes = scenario.probes()
            for name, scores in (await scenario.compare_feasible(probes)).items():
                share = len(scores) / len(scenario.nodes)
                seen[{0: "no node", 1: "every node"}.get(share, "some nodes")] += 1
                # With no volume controller running, a pod with claims might never be bound.
                if len(set(scores.values())) > 1 and "volumes" not in probes[name]["spec"]:
                    await scenario.compare_preferred(probes[name], scores)
                    seen["ranked"] += 1
            await scenario.clear()
    print(f"{len(SEEDS)} clusters, {len(SEEDS) * PROBES} pods, no disagreement: {dict(seen)}")
    assert seen["some nodes"], "the scenarios have become too easy or too hard to show anything"
    assert seen["ranked"], "no scenario had preferences that told nodes apart"
