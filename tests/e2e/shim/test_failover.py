"""Two replicas and one Lease; a shadow; chosen namespaces; and the way back."""

import re
import signal
from pathlib import Path

from tests.e2e.shim.helpers import WRITES, event, placed, waits
from tests.support import bound, eventually, namespace, never, node, pod

ELECT = ("--leader-elect", "--lease-seconds")


async def replica(moorage, *args):
    shim = await moorage.shim(await moorage.core(), *args)
    await eventually(lambda: shim.events("snapshot sent"))
    return shim


async def test_sigterm_hands_over_at_once_and_never_to_a_stale_view(api, moorage, proxy):
    await api.create(node("a", cpu=2))
    await api.create_all(pod(name, schedulerName="another") for name in ("one", "two"))
    leader = await replica(moorage, *ELECT, 3600, "--pod-name", "one")
    await eventually(lambda: leader.events("leading"))
    await api.create(pod("pinned", cpu=2, nodeSelector={"ready": "yes"}))
    await waits(api, "pinned", "Unschedulable")
    await api.create(pod("rival", cpu=2, nodeSelector={"rival": "yes"}))
    behind = proxy.hold("/pods\\?.*watch=1")
    standby = await replica(
        moorage, *ELECT, 3600, "--pod-name", "two", "--kubeconfig", proxy.kubeconfig
    )
    await api.patch("Node", "a", {"metadata": {"labels": {"rival": "yes"}}})
    await bound(api, "rival")
    await api.patch("Node", "a", {"metadata": {"labels": {"ready": "yes"}}})
    assert not proxy.seen(WRITES)

    assert leader.stop() == 0
    await eventually(lambda: standby.events("leading"))
    await never(lambda: proxy.seen("/binding"), 0.7)
    behind.lift()
    await api.create(pod("small", cpu=0))
    assert (await placed(api, 2)).keys() == {"rival", "small"}

    async def labelled():
        pods = await api.list_all("Pod", labelSelector="moorage.io/leader=true")
        return [each["metadata"]["name"] for each in pods] == ["two"]

    await eventually(labelled)


async def test_a_leader_that_was_paused_writes_nothing_when_it_wakes(api, moorage, proxy):
    await api.create(node("a", cpu=1))
    leader = await replica(moorage, *ELECT, 3, "--kubeconfig", proxy.kubeconfig)
    slow = proxy.hold("POST .*/binding", times=1)
    await api.create(pod("first"))
    await slow.reached.wait()
    leader.send_signal(signal.SIGSTOP)
    await api.delete("Pod", "first")
    await api.create(pod("second"))
    standby = await replica(moorage, *ELECT, 60)
    await bound(api, "second")

    # It cannot learn that it was deposed, and the throttled bind is ready to be sent again.
    deaf = proxy.hold("/leases")
    before = len(proxy.seen(f"{WRITES}(?!.*leases)"))
    slow.expire(429)
    leader.send_signal(signal.SIGCONT)
    await eventually(lambda: leader.events("no longer leading"))
    assert len(proxy.seen(f"{WRITES}(?!.*leases)")) == before

    deaf.lift()
    assert standby.stop() == 0
    await api.create(pod("third", cpu=0))
    await bound(api, "third")


async def test_a_shadow_writes_nothing_and_reports_what_it_would_do(api, moorage, proxy):
    await api.create_all([node("a", cpu=1), node("b", cpu=1, unschedulable=True)])
    await api.create(pod("fits", schedulerName="live"))
    await api.create(pod("large", schedulerName="live", cpu=9))
    flags = "--shadow", "--scheduler-name", "live", "--kubeconfig", proxy.kubeconfig
    shadow = await replica(moorage, *flags)
    [choice] = await eventually(lambda: shadow.events("would bind"))
    assert (choice["pod"], choice["node"]) == ("default/fits", "a")
    held = await eventually(lambda: shadow.events("would hold"))
    assert (held[0]["pod"], held[0]["reason"]) == ("default/large", "Unschedulable")

    binding = {"metadata": {"name": "fits"}, "target": {"name": "b"}}
    await api.request("POST", "/api/v1/namespaces/default/pods/fits/binding", binding)
    await api.create(pod("next", schedulerName="live"))
    await eventually(lambda: len(shadow.events("would bind")) == 2)  # the room on a is free again
    assert shadow.stop() == 0
    [summary] = shadow.events("shadow summary")
    assert (summary["would bind"], summary["bound to another node"]) == (2, 1)
    assert not proxy.seen(WRITES)


async def test_chosen_namespaces_first_and_back_to_kube_scheduler(api, moorage, control_plane):
    await api.create_all([node("a", cpu=3), namespace("pilot")])
    pair = await moorage.pair("--namespace", "pilot")
    await api.create(pod("outside"))
    await api.create(pod("running", namespace="pilot", cpu=2))
    await api.create(pod("waiting", namespace="pilot", cpu=2))
    await waits(api, "waiting", "Unschedulable", "pilot")
    await bound(api, "running", "pilot")
    before = await api.get("Pod", "running", "pilot")
    assert await api.placements() == {"running": "a"}

    # The way back in docs/cutover.md: kube-scheduler answers to Moorage's name as well.
    assert pair.stop() == 0
    config = control_plane.directory / "way-back.yaml"
    config.write_text(
        way_back().replace("/etc/kubernetes/scheduler.conf", str(control_plane.kubeconfig))
    )
    control_plane.start_scheduler(f"--config={config}")
    assert await bound(api, "outside") == "a"
    assert await event(api, "outside", "Scheduled")
    assert await api.get("Pod", "running", "pilot") == before
    await api.delete("Pod", "running", "pilot")
    assert await bound(api, "waiting", "pilot") == "a"


def way_back():
    manual = (Path(__file__).parents[3] / "docs" / "cutover.md").read_text("utf-8")
    return next(b for b in re.findall(r"```yaml\n(.*?)```", manual, re.S) if "profiles" in b)
