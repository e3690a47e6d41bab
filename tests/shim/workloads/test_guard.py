"""Which pods are kept from a node, whatever order the watches deliver in."""

from dataclasses import replace
from unittest.mock import MagicMock

import anyio
import pytest

from moorage_shim.kube.meta import Object
from moorage_shim.kube.watch import Page
from moorage_shim.workloads.api.names import QUEUE_LABEL
from moorage_shim.workloads.kinds.base import JobError
from moorage_shim.workloads.kinds.leaderworkerset import PREFIX, LeaderWorkerSet
from moorage_shim.workloads.kinds.pod import Deployment
from moorage_shim.workloads.members import Members
from moorage_shim.workloads.queued_pods.ancestors import Source
from moorage_shim.workloads.queued_pods.index import HeldError, PodIndex
from moorage_shim.workloads.settings import Settings
from moorage_shim.workloads.view import View
from tests.shim.workloads.builders import admitted, decoded, host, pod, workload
from tests.support import eventually, pod_spec

K = "kueue.x-k8s.io"
QUEUED = {QUEUE_LABEL: "q"}
VERSIONS = {
    "Job": "batch/v1",
    "CronJob": "batch/v1",
    "LeaderWorkerSet": LeaderWorkerSet.API.api_version,
}


def under(kind, name=None):
    name = name or kind.lower()
    version = VERSIONS.get(kind, "apps/v1")
    reference = {"apiVersion": version, "kind": kind, "name": name, "uid": name}
    return {"ownerReferences": [reference | {"controller": True}]}


def manifest(kind, labels=None, **metadata):
    name = kind.lower()
    meta = {"namespace": "team", "name": name, "uid": name, "labels": labels or {}}
    return {"metadata": meta | metadata}


class Cluster:
    """The watches, filled by hand, and an API server that may know more than they do."""

    def __init__(self, settings=None):
        self.stored, self.requests, self.pods = {}, 0, {}
        lent = host(MagicMock(get=self._list), None)
        self.host = replace(lent, pods=self.pods, pods_in=lambda _: self.pods.values())
        self.watched = {name: watch.objects for name, watch in lent.owners.watches.items()}
        self.watched["LeaderWorkerSet"] = {}
        apis = {name: watch.kind for name, watch in lent.owners.watches.items()}
        apis["LeaderWorkerSet"] = LeaderWorkerSet.API
        self.members, self.workloads = Members(lambda *_: True), {}
        self.index = PodIndex(
            self.host,
            settings or Settings(),
            View(namespaces=lent.namespaces),
            self.members,
            self.workloads,
            [Source(name, api, self.watched[name]) for name, api in apis.items()],
            lambda key: None,
        )
        self.index.begin()

    async def _list(self, path, shape, query):
        self.requests += 1
        found = self.stored.get(query["fieldSelector"].partition("=")[2])
        return decoded(Page, {"metadata": {}, "items": found and [found]})

    def see(self, kind, labels=None, **metadata):
        self.watched[kind][f"team/{kind.lower()}"] = decoded(
            Object, manifest(kind, labels, **metadata)
        )

    def add_workload(self, one):
        self.workloads[one.metadata.key] = one
        self.members.on_workload(None, one)

    def put(self, name="p", spec=None, **metadata):
        new = pod(name=name, uid=name, spec=spec or pod_spec(), **metadata)
        old, self.pods[name] = self.pods.get(name), new
        self.members.on_pod(old, new)
        self.index.on_pod(old, new)

    def cause(self, name="p"):
        """Empty if the pod may go to the core."""
        member = self.members.member_of(self.pods[name])
        try:
            self.index.check(self.pods[name], is_member=member is not None, has_crd=True)
        except HeldError as error:
            return str(error)
        return ""

    def jobs(self):
        return [self.index.awaiting(key) for key in self.index.without_workload()]


def deployment(cluster, labels):
    cluster.see("Deployment", labels)
    cluster.see("ReplicaSet", **under("Deployment"))
    cluster.put(**under("ReplicaSet"))


async def test_a_plain_pod_is_not_held_and_costs_no_request():
    cluster = Cluster()
    deployment(cluster, {})
    cluster.put("bare")
    cluster.put("timed", **under("CronJob"))
    assert [cluster.cause(name) for name in cluster.pods] == ["", "", ""]
    assert (cluster.requests, cluster.jobs()) == (0, [])


@pytest.mark.parametrize(("labels", "is_held"), [(QUEUED, True), ({}, False), (None, False)])
async def test_pods_that_come_before_their_owner_wait_for_one_look_at_it(labels, is_held):
    cluster = Cluster()
    cluster.see("ReplicaSet", **under("Deployment"))
    if labels is not None:
        cluster.stored["deployment"] = manifest("Deployment", labels)
    for name in "pq":
        cluster.put(name, **under("ReplicaSet"))
    assert "not been seen" in cluster.cause()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(cluster.index.ancestors.lookups.run)
        await eventually(lambda: "not been seen" not in cluster.cause("q"))
        tasks.cancel_scope.cancel()
    assert (bool(cluster.cause()), len(cluster.jobs()), cluster.requests) == (
        is_held,
        2 * is_held,
        1,
    )


async def test_a_label_that_comes_later_holds_the_pods_that_wait_and_those_to_come():
    cluster = Cluster()
    deployment(cluster, {})
    old = cluster.watched["Deployment"]["team/deployment"]
    cluster.see("Deployment", QUEUED)
    new = cluster.watched["Deployment"]["team/deployment"]
    cluster.index.on_ancestor(Deployment.API, old, new)
    cluster.put("q", **under("ReplicaSet"))
    assert [job.metadata.labels[QUEUE_LABEL] for job in cluster.jobs()] == ["q", "q"]


async def test_the_waiting_pod_of_a_deleted_deployment_does_not_become_a_plain_one():
    cluster = Cluster()
    deployment(cluster, QUEUED)
    cluster.watched["Deployment"].clear()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(cluster.index.ancestors.lookups.run)
        cluster.index.review("p")
        await eventually(lambda: cluster.requests)
        tasks.cancel_scope.cancel()
    cluster.index.review("p")
    assert "has not been admitted" in cluster.cause()


async def test_a_pod_of_a_queued_job_waits_for_that_job_and_gets_no_workload():
    cluster = Cluster()
    cluster.see("Job", QUEUED)
    cluster.put(labels=QUEUED, **under("Job"))
    assert (cluster.cause(), cluster.jobs()) == ("Its job has not been admitted", [])


async def test_a_labelled_pod_joins_the_workload_of_an_outside_owner_or_else_queues_by_itself():
    cluster = Cluster()
    cluster.add_workload(workload(metadata=under("Notebook"), status=admitted()))
    cluster.put("inside", labels=QUEUED, **under("Notebook"))
    cluster.put(labels=QUEUED, annotations={f"{K}/workload": "none"}, **under("Notebook", "other"))
    assert cluster.members.member_of(cluster.pods["inside"]) is not None
    assert [job.metadata.name for job in cluster.jobs()] == ["p"]
    assert (cluster.cause("inside"), bool(cluster.cause())) == ("", True)


async def test_a_pods_own_label_counts_whichever_frameworks_are_listed():
    cluster = Cluster(Settings(job_kinds=frozenset({"job"})))
    deployment(cluster, QUEUED)
    cluster.put("labelled", labels=QUEUED)
    assert (cluster.cause(), bool(cluster.cause("labelled"))) == ("", True)


async def test_each_replica_of_a_leader_worker_set_is_one_job_whoever_owns_its_workers():
    cluster, template = Cluster(), {"spec": pod_spec()}
    group = {"size": 3, "leaderTemplate": template, "workerTemplate": template}
    spec = {"spec": {"replicas": 2, "leaderWorkerTemplate": group}}
    owner = decoded(LeaderWorkerSet, manifest("LeaderWorkerSet", QUEUED) | spec)
    cluster.watched["LeaderWorkerSet"][owner.metadata.key] = owner
    cluster.index.on_pod_owner(None, owner)
    named = {f"{PREFIX}/name": "leaderworkerset"}
    cluster.see("StatefulSet", QUEUED | named, **under("Pod"))
    for name, index, owned in (("p", "1", under("StatefulSet")), ("surge", "2", {})):
        labels, notes = named | {f"{PREFIX}/group-index": index}, {f"{PREFIX}/leader-name": "l"}
        cluster.put(name, labels=labels, annotations=notes, **owned)
    jobs = cluster.jobs()
    assert [[one.pod_set for one in job.members] for job in jobs] == [[], ["worker"], ["worker"]]
    assert [(part.name, part.pods) for part in jobs[0].parts()] == [("leader", 1), ("worker", 2)]
    assert jobs[1].name in cluster.cause()


@pytest.mark.parametrize(
    ("totals", "queues", "problem"),
    [
        ("33", "qq", "waits for its 3 pods"),
        ("23", "qq", "the same number"),
        ("xx", "qq", "the same number"),
        ("00", "qq", "the same number"),
        ("22", "qr", "different queues"),
    ],
)
async def test_a_group_that_cannot_be_queued_says_why(totals, queues, problem):
    cluster = Cluster()
    for name, total, queue in zip("pq", totals, queues, strict=True):
        labels = {QUEUE_LABEL: queue, f"{K}/pod-group-name": "g"}
        cluster.put(name, labels=labels, annotations={f"{K}/pod-group-total-count": total})
    with pytest.raises(JobError, match=problem):
        cluster.jobs()[0].samples()
    assert cluster.cause()
