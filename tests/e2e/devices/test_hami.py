"""HAMi's protocol, with the test in the place of its device plugin."""

import json

from tests.support import GPU, bound, eventually, never, node, pod, unschedulable

LOCK, ALLOCATED = "hami.io/mutex.lock", "hami.io/vgpu-devices-allocated"
QUEUES = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues: [{name: default}, {name: small, resources: {max: {nvidia.com/gpu: 1}}}]
"""


def hami_node(name, *models, **fields):
    traits = {"count": 10, "devmem": 16000, "devcore": 100, "health": True, **fields}
    gpus = [{"id": f"GPU-{name}{n}", "type": model, **traits} for n, model in enumerate(models)]
    manifest = node(name, cpu=64, resources={GPU: 10 * len(gpus)})
    manifest["metadata"]["annotations"] = {"hami.io/node-nvidia-register": json.dumps(gpus)}
    return manifest


def share(name, **limits):
    more = {key: limits.pop(key) for key in ("labels", "annotations") if key in limits}
    resources = {GPU + key.replace("_", "-"): amount for key, amount in limits.items()}
    return pod(name, resources={GPU: 1, **resources}, **more)


async def notes(api, kind, name):
    return (await api.get(kind, name))["metadata"].get("annotations", {})


async def start(api, name):
    """As the plugin does: it finds the pod by the lock, and lifts that. Returns its devices."""
    host = await bound(api, name)
    assert (await notes(api, "Node", host))[LOCK].endswith(f",default,{name}")
    found = await notes(api, "Pod", name)
    assert (found["hami.io/bind-phase"], found["hami.io/vgpu-node"]) == ("allocating", host)
    assert found["hami.io/vgpu-devices-to-allocate"] == found[ALLOCATED]
    await api.patch("Node", host, {"metadata": {"annotations": {LOCK: None}}})
    return found[ALLOCATED]


async def test_shares_are_handed_over_one_at_a_time_and_survive_a_restart(api, moorage):
    await api.create(hami_node("a", "NVIDIA-T4", "NVIDIA-T4"))
    pair = await moorage.pair()
    two = share("first", mem=6000, cores=30)
    two["spec"]["containers"].insert(0, {"name": "logs", "image": "pause"})
    await api.create(two)
    await bound(api, "first")
    await api.create(share("second", mem_percentage=50))

    async def second_is_bound():
        return "second" in await api.placements()

    await never(second_is_bound)
    assert await start(api, "first") == ";GPU-a0,NVIDIA,6000,30:;"
    assert await start(api, "second") == "GPU-a0,NVIDIA,8000,0:;"

    pair.kill()
    await moorage.pair()
    await api.create(share("whole"))
    assert await start(api, "whole") == "GPU-a1,NVIDIA,16000,100:;"
    await api.create(share("large", mem=3000))
    await unschedulable(api, "large")
    await api.delete("Pod", "first")
    assert await start(api, "large") == "GPU-a0,NVIDIA,3000,0:;"


async def test_quota_types_health_and_a_lock_that_nobody_will_lift(api, moorage):
    stale = hami_node("a", "NVIDIA-T4", "NVIDIA-A10")
    stale["metadata"]["annotations"][LOCK] = "2999-01-01T00:00:00Z,default,gone"
    garbled = hami_node("c", "NVIDIA-A10")
    garbled["metadata"]["annotations"]["hami.io/node-nvidia-register"] = "GPU-1,10,16000:"
    await api.create_all([stale, hami_node("b", "NVIDIA-A10", health=False), garbled])
    await moorage.pair(queues=QUEUES)
    small = {"labels": {"queue": "root.small"}, "annotations": {"nvidia.com/use-gputype": "a10"}}
    for name in "xy":
        await api.create(share(name, mem=8000, **small))
        assert await start(api, name) == "GPU-a1,NVIDIA,8000,0:;"
    await api.create(share("over", mem=1600, labels=small["labels"]))
    assert (await unschedulable(api, "over"))["reason"] == "WaitingForQuota"
    await api.create(share("picky", annotations={"nvidia.com/nouse-gputype": "T4"}))
    assert (await unschedulable(api, "picky"))["reason"] == "Unschedulable"

    async def warnings():
        return [
            e["message"] for e in await api.list_all("Event") if e["reason"] == "InvalidDevices"
        ]

    assert "is no JSON list of GPUs" in (await eventually(warnings))[0]

    await api.create(pod("kai", annotations={"gpu-fraction": "0.5"}))
    await api.create(pod("no-count", resources={f"{GPU}mem": 100}))
    assert "KAI's annotation gpu-fraction" in (await unschedulable(api, "kai"))["message"]
    assert f"must also ask for {GPU}: 1" in (await unschedulable(api, "no-count"))["message"]
