"""A restart lifts no limit, whatever has become of the queue ConfigMap."""

import base64
import gzip

from tests.e2e.shim.helpers import config_map, event, fetch, queue_file, waits
from tests.support import bound, eventually, node, pod

NAME, COPY = "yunikorn-configs", "yunikorn-configs-last-good"
CAPPED = queue_file({"name": "main", "resources": {"max": {"cpu": 1}}})
MAIN = {"queue": "root.main"}


async def test_the_last_good_file_outlives_a_bad_edit_a_restart_and_a_deletion(api, moorage):
    packed = gzip.compress(f"{CAPPED}\n#{'x' * (3 << 20)}".encode())  # too long to store unpacked
    large = {"binaryData": {"queues.yaml.gz": base64.b64encode(packed).decode()}}
    await api.create_all([node("a"), config_map("") | large, pod("first", labels=MAIN)])
    pair = await moorage.pair()
    await bound(api, "first")
    await eventually(lambda: api.get("ConfigMap", COPY), timeout=20)
    pair.kill()

    await api.patch("ConfigMap", NAME, config_map("partitions: [oops") | {"binaryData": None})
    await api.create(pod("second", labels=MAIN))
    pair = await moorage.pair()
    assert "root.main" in await waits(api, "second", "WaitingForQuota")
    assert await event(api, NAME, "InvalidQueueFile")

    await api.delete("ConfigMap", NAME)
    await eventually(lambda: len(pair.events("the last good queue file is in force")) > 1)
    await api.create(pod("third", labels=MAIN))
    await waits(api, "third", "WaitingForQuota")
    await api.delete("ConfigMap", COPY)
    await eventually(lambda: pair.events("queue file withdrawn; the core's own applies"))


async def test_with_no_good_file_ever_nothing_is_placed_and_readiness_says_so(api, moorage):
    await api.create_all([node("a"), config_map("partitions: [oops")])
    await api.create_all([pod("old", labels=MAIN, nodeName="a"), pod("new", labels=MAIN)])
    pair = await moorage.pair("--shim-http", "127.0.0.1:0")
    assert f"default/{NAME}" in await waits(api, "new", "InvalidQueueFile")
    status, text = await fetch(pair.addresses()["shim-http"], "/readyz")
    assert (status, "queue file" in text) == (503, True)
    assert (await fetch(pair.http_address, "/readyz"))[0] == 503

    await api.patch("ConfigMap", NAME, config_map(CAPPED))
    assert "root.main" in await waits(api, "new", "WaitingForQuota")  # the running pod counts
    assert (await fetch(pair.http_address, "/readyz"))[0] == 200
    await api.delete("Pod", "old")
    await bound(api, "new")
