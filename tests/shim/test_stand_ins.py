"""The stand-in pods, against a real API server."""

import asyncio
from functools import partial

import pytest

from moorage_api.v1 import constraints_pb2 as rules
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_shim.binder.traffic import Traffic
from moorage_shim.cluster import Cluster
from moorage_shim.kube.client import KubeClient
from moorage_shim.settings import Settings
from moorage_shim.stand_ins.writer import JOB_ANNOTATION, StandIns
from tests.support import condition, eventually, namespace, pod


def term(value, key="kubernetes.io/hostname"):
    role = rules.Requirement(key="role", operator="In", values=[value])
    selector = rules.LabelSelector(requirements=[role])
    return rules.PodTerm(topology_key=key, selector=selector, namespaces=["team"])


def job(name, count=1, **fields):
    requests = {"cpu": 1500, "pods": 1, "example.com/gpu": 2}
    labels = {"role": "worker", "kueue.x-k8s.io/queue-name": "q"}
    pods = pb.StandInSet(count=count, requests=requests, namespace="team", labels=labels, **fields)
    return pb.StandInJob(application=name, name=name, pod_sets=[pods])


@pytest.fixture
async def lead(api, control_plane):
    """Each call is a new leader, in a namespace where Pod Security is at its strictest."""
    own = namespace("own")
    own["metadata"]["labels"] = {"pod-security.kubernetes.io/enforce": "restricted"}
    await api.create(own)
    tasks = []
    async with KubeClient.from_kubeconfig(control_plane.kubeconfig) as client:

        async def start(slow=False):
            for task in tasks:
                task.cancel()
            cluster = Cluster(client)
            if slow:
                client.delete = partial(delete_late, client.delete)
            writer = StandIns(client, Settings(own_namespace="own"), cluster, Traffic())
            cluster.pod_listeners.append(writer.on_pod)
            watches = cluster.pod_watch, cluster.priority_classes
            tasks.extend(asyncio.create_task(each.run()) for each in (*watches, *writer.queues))
            for watch in watches:
                await watch.synced.wait()
            return writer

        async def delete_late(delete, *args):
            await asyncio.sleep(0.3)
            start.most = max(start.most, len(await api.list_all("Pod", "own")))
            await delete(*args)

        start.most = 0
        yield start
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def shown(api, *names):
    async def probe():
        found = await api.list_all("Pod", "own")
        assert sorted(one["metadata"]["annotations"][JOB_ANNOTATION] for one in found) == [*names]
        assert {condition(one, "PodScheduled").get("reason") for one in found} == {"Unschedulable"}
        return found

    return await eventually(probe)


async def test_a_stand_in_has_the_constraints_and_none_of_the_tenants_labels(api, lead):
    head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    await api.create(head | {"metadata": {"name": "spare"}, "value": -100})
    zone = rules.NodeTerm(labels=[rules.Requirement(key="zone", operator="Exists")])
    constraints = rules.Constraints(
        node_selector=[rules.Label(key="pool", value="gpu")],
        node_affinity=rules.NodeSelector(terms=[zone]),
        tolerations=[rules.Toleration(key="gpu", operator="Exists")],
        pod_affinity=[term("worker", "zone"), term("cache", "zone")],
        pod_anti_affinity=[term("worker")],
        spread=[rules.Spread(topology_key="rack", selector=term("worker").selector, max_skew=1)],
    )
    (await lead()).follow(pb.StandIns(jobs=[job("a", constraints=constraints, priority=-100)]))
    [one] = await shown(api, "a")
    spec, labels = one["spec"], one["metadata"]["labels"]
    assert all(key.partition("/")[0].endswith("moorage.io") for key in labels)
    assert spec["containers"][0]["resources"]["requests"] == {
        "cpu": "1500m",
        "example.com/gpu": "2",
    }
    assert (spec["nodeSelector"], spec["priority"]) == ({"pool": "gpu"}, -100)
    assert spec["tolerations"][0] == {"key": "gpu", "operator": "Exists"}

    def selects_itself(rule):
        wanted = rule["labelSelector"]["matchExpressions"]
        return not rule.get("namespaces") and all(labels[r["key"]] in r["values"] for r in wanted)

    required = {
        kind: terms["requiredDuringSchedulingIgnoredDuringExecution"]
        for kind, terms in spec["affinity"].items()
    }
    assert required["nodeAffinity"]["nodeSelectorTerms"][0]["matchExpressions"][0]["key"] == "zone"
    assert list(map(selects_itself, required["podAffinity"])) == [True, False]
    assert list(map(selects_itself, required["podAntiAffinity"])) == [False, True]
    assert list(map(selects_itself, spec["topologySpreadConstraints"])) == [True]


async def test_a_new_leader_keeps_what_is_still_wanted_and_removes_the_rest(api, lead):
    await api.create(pod("bystander"))
    (await lead()).follow(pb.StandIns(jobs=[job("a", 2), job("b")], complete=True))
    before = await shown(api, "a", "a", "b")
    (writer := await lead(slow=True)).follow(
        pb.StandIns(jobs=[job("a", 2), job("c")], complete=True)
    )
    after = await shown(api, "a", "a", "c")
    assert lead.most == 3, "c's stand-in came before b's had gone"
    assert len([one for one in after if one in before]) == 2
    await api.delete("Pod", after[0]["metadata"]["name"], "own")
    await shown(api, "a", "a", "c")
    writer.follow(pb.StandIns(jobs=[pb.StandInJob(application="a")]))
    await shown(api, "c")
    assert await api.get("Pod", "bystander")
