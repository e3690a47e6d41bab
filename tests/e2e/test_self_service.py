"""What a researcher can do with the role `edit` in one namespace, and nothing but a kubeconfig."""

import asyncio
import json
import socket

import pytest

from moorage_api.errors import MoorageError
from moorage_cli.cluster import objects
from moorage_cli.commands import explain as explain_command
from moorage_cli.look import from_cluster
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import ForbiddenError
from moorage_shim.workloads.api.names import WORKLOADS
from moorage_shim.workloads.suspension import set_suspended
from tests.support import chart, eventually, job, namespace, node, pod, run_moorage
from tests.support.crds import install_crds

RBAC = "rbac.authorization.k8s.io"
SUBMITTER = {"yunikorn.apache.org/user.info": '{"user": "ada"}'}


async def researcher(api, plane):
    """Returns her kubeconfig, once the chart's role has been aggregated into `edit`."""
    meta = {"name": "ada", "namespace": "mine"}
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "edit"},
        "subjects": [{"kind": "ServiceAccount", **meta}],
    }
    await api.create_all(
        [
            chart.render()["ClusterRole", "moorage-view"],
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": meta},
            {"apiVersion": f"{RBAC}/v1", "kind": "RoleBinding", "metadata": meta, **binding},
        ]
    )

    async def aggregated():
        roles = [await api.get("ClusterRole", name) for name in ("view", "edit", "admin")]
        return all("workloads" in str(role["rules"]) for role in roles)

    await eventually(aggregated)
    return await chart.account_kubeconfig(plane, api, "mine", "ada")


async def test_a_researcher_serves_herself(api, control_plane, moorage, monkeypatch, capsys):
    control_plane.start_controllers("clusterrole-aggregation")
    await install_crds(api)
    await api.create_all([namespace("mine"), namespace("secret")])
    train = job("train", pods=2, namespace="mine", queue="q")
    train["spec"]["template"]["metadata"] = {"annotations": SUBMITTER}
    preempts = {"preemption": {"withinClusterQueue": "LowerPriority"}}
    await api.create_all(
        [
            node("n1"),
            objects.resource_flavor(),
            objects.cluster_queue("shared", {"cpu": 2, "memory": "1Ti"}, **preempts),
            *(objects.local_queue("q", "shared", name) for name in ("mine", "secret")),
            objects.workload_priority_class("high", 9),
            train,
            job("typo", namespace="mine", queue="q", labels={"kueue.x-k8s.io/priority-class": "x"}),
            pod("huge", namespace="mine", cpu=99),
        ]
    )
    pair = await moorage.pair()
    kubeconfig = await researcher(api, control_plane)

    async def explained(words, **wanted):
        async def probe():
            answer = await from_cluster.explain(kubeconfig, words, "mine")
            assert all(text in getattr(answer, name) for name, text in wanted.items()), answer
            return answer

        return await eventually(probe)

    await explained("train", state="Admitted")
    await explained("pod/huge", summary="Insufficient cpu")
    await explained("job/typo", summary="WorkloadPriorityClass x does not exist")
    done = await asyncio.to_thread(run_moorage, "apps", "--json", "--core", pair.grpc_address)
    assert [app["user"] for app in json.loads(done.stdout) if "train" in app["name"]] == ["ada"]

    # Whoever preempts her is named on her Workload, but not by `explain`.
    urgent = {"kueue.x-k8s.io/priority-class": "high"}
    await api.create(job("merger", pods=2, namespace="secret", queue="q", labels=urgent))
    answer = await explained("jobs.batch/train", reason="WaitingForQuota", preemption="preempted")
    assert answer.state == "Preempted"
    assert "merger" in str(await api.list_all("Workload", "mine"))
    assert "merger" not in str(answer)
    assert "secret" not in str(answer)
    await explained("lq/q", summary="1 WaitingForQuota")
    labels = {"kueue.x-k8s.io/queue-name": "q", "jobset.sigs.k8s.io/jobset-name": "crew"}
    await api.create(pod("crew-0", namespace="mine", labels=labels))
    await explained("jobset/crew", kind="workload", reason="WaitingForQuota")
    for words, where in (("merger", "secret"), ("secret/merger", ""), ("job/secret/merger", "")):
        with pytest.raises(ForbiddenError):
            await from_cluster.explain(kubeconfig, words, where)
    with pytest.raises(MoorageError, match="namespace mine has no pod, job or LocalQueue named"):
        await from_cluster.explain(kubeconfig, "merger", "mine")

    async with KubeClient.from_kubeconfig(kubeconfig) as client:
        await set_suspended(client, "", "mine", "train", suspended=True)
        await explained("train", state="Suspended")
        await set_suspended(client, "", "mine", "train", suspended=False)
        answer = await explained("train", reason="WaitingForQuota")
        path = WORKLOADS.path(*answer.name.split("/"))
        for target in (path, f"{path}/status"):
            with pytest.raises(ForbiddenError):
                await client.patch(target, {"spec": {"priority": 99}})

    # With no option at all, and no core on this machine.
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setattr(explain_command, "DEFAULT_CORE_ADDRESS", address)
        monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
        await asyncio.to_thread(explain_command.explain, "mine/train")
    assert "too little unused quota for cpu" in capsys.readouterr().out
