"""Consolidation on a real API server, with the real ReplicaSet controller."""

from tests.support import bound, eventually, node, pod, pod_spec

GPU = "nvidia.com/gpu"
QUEUES = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        properties: {preemption.delay: 1s}
        queues: [{name: default}]
"""


async def test_a_replica_is_moved_and_its_new_room_waits_for_its_replacement(
    api, moorage, kubelet, control_plane
):
    async def replicas_are_on(name):
        pods = await api.list_all("Pod", labelSelector="app=web")
        return [each["spec"].get("nodeName") for each in pods] == [name]

    labels, marks = {"app": "web"}, {"moorage.io/movable": "true"}
    spec = pod_spec(resources={GPU: 1}, restartPolicy="Always")
    template = {"metadata": {"labels": labels, "annotations": marks}, "spec": spec}
    replicas = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "web"}}
    replicas["spec"] = {"selector": {"matchLabels": labels}, "template": template}
    control_plane.start_controllers("replicaset")
    await api.create_all([node("a", resources={GPU: 2}), replicas])
    await moorage.pair(queues=QUEUES)
    await eventually(lambda: replicas_are_on("a"))

    # It is marked too, and younger, but nothing would make it again.
    await api.create(node("b", resources={GPU: 2}))
    await api.create(pod("bare", resources={GPU: 1}, annotations=marks, nodeName="b"))
    await api.create(pod("job", resources={GPU: 2}))
    await bound(api, "job")
    await eventually(lambda: replicas_are_on("b"))
    assert {"job": "a", "bare": "b"}.items() <= (await api.placements()).items()
