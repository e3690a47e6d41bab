"""Two teams share a full cluster on a real API server, with the real ReplicaSet controller."""

from collections import Counter

from tests.support import eventually, never, node, pod_spec

QUEUES = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        properties: {preemption.delay: 1s}
        queues:
          - {name: research, resources: {guaranteed: {vcore: 4}}}
          - {name: product, resources: {guaranteed: {vcore: 4}}}
"""


def replicas(team):
    """It would take the whole cluster, and at once replaces each pod that it loses."""
    labels = {"queue": team, "applicationId": team}
    template = {"metadata": {"labels": labels}, "spec": pod_spec(restartPolicy="Always")}
    spec = {"replicas": 8, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": team}, "spec": spec}


async def test_one_team_borrows_the_other_reclaims_and_then_evictions_stop(
    api, moorage, kubelet, control_plane
):
    async def live():
        pods = await api.list_all("Pod")
        return [each for each in pods if "deletionTimestamp" not in each["metadata"]]

    async def running():
        pods = [each for each in await live() if each["spec"].get("nodeName")]
        return {each["metadata"]["name"]: each["metadata"]["labels"]["queue"] for each in pods}

    async def shares_are(**wanted):
        pods = await running()
        assert Counter(pods.values()) == wanted
        return pods

    async def nominated():
        return sum("nominatedNodeName" in each["status"] for each in await live()) == 4

    async def replacements_wait():
        return len(await live()) == 16

    async def anything_moves():
        return await running() != settled

    control_plane.start_controllers("replicaset")
    await api.create_all([node("a"), node("b"), replicas("research")])
    await moorage.pair(queues=QUEUES)
    borrowed = await eventually(lambda: shares_are(research=8))

    kubelet.hold_terminations()
    await api.create(replicas("product"))
    await eventually(nominated)
    await eventually(lambda: shares_are(research=4))  # nothing binds into a victim's room
    await eventually(replacements_wait)
    kubelet.release_terminations()
    settled = await eventually(lambda: shares_are(research=4, product=4))
    assert len(settled.keys() & borrowed.keys()) == 4

    await never(anything_moves, 3)  # three times the preemption delay
