"""From a pending pod to a bound one, and the faults that other schedulers have had on the way."""

import asyncio
import contextlib
import signal
import socket

from tests.e2e.shim.helpers import WRITES, event, fetch, placed, rest, waits
from tests.support import ApiError, bound, condition, eventually, never, node, pod, run_moorage


async def test_a_pod_waits_with_a_reason_until_room_is_really_free(api, moorage, proxy, kubelet):
    kubelet.hold_terminations()
    taint = {"key": "repair", "effect": "NoSchedule"}
    await api.create_all(
        [node("a", cpu=2), node("b", unschedulable=True), node("c", taints=[taint])]
    )
    pair = await moorage.pair("--kubeconfig", proxy.kubeconfig, "--shim-http", "127.0.0.1:0")
    first = await api.create(pod("first", cpu=2))
    assert await bound(api, "first") == "a"
    assert await event(api, "first", "Scheduled") == "Successfully assigned default/first to a"

    await api.create(pod("gated", cpu=0, schedulingGates=[{"name": "example.com/gate"}]))
    await api.create(pod("theirs", cpu=0, schedulerName="another"))
    await api.create(pod("second", cpu=2))
    message = await waits(api, "second", "Unschedulable")
    assert "0/3 nodes" in message
    assert "1 Insufficient cpu" in message
    assert await event(api, "second", "FailedScheduling") == message
    writes = len(proxy.seen(others := f"{WRITES}(?!.*-usage)"))
    await never(lambda: len(proxy.seen(others)) > writes, 0.5)

    await kubelet.finish(first)
    assert await bound(api, "second") == "a"
    await api.delete("Pod", "second", grace=None)
    await api.create(pod("third", cpu=2))
    await waits(api, "third", "Unschedulable")
    assert (await api.placements()).keys() == {"first", "second"}
    kubelet.release_terminations()
    await api.patch("Pod", "gated", {"spec": {"schedulingGates": []}})
    assert await bound(api, "third") == await bound(api, "gated") == "a"
    assert not condition(await api.get("Pod", "theirs"), "PodScheduled")

    address = pair.addresses()["shim-http"]
    assert await fetch(address, "/readyz") == (200, "ok\n")
    assert "moorage_bind_seconds_count" in (await fetch(address, "/metrics"))[1]


async def test_a_pod_made_again_while_the_watch_is_down_frees_the_old_room(api, moorage, proxy):
    await api.create_all([node("a", cpu=1), pod("same")])
    await moorage.pair("--kubeconfig", proxy.kubeconfig)
    await bound(api, "same")
    down = proxy.hold("/pods\\?.*watch=1", times=1)
    proxy.cut_watches("/pods")
    await down.reached.wait()
    await api.delete("Pod", "same")
    await api.create(pod("same"))
    down.expire(410)
    assert await bound(api, "same") == "a"


async def test_a_bind_in_flight_never_lands_on_a_newer_pod_of_the_same_name(api, moorage, proxy):
    await api.create_all([node("a", cpu=1), pod("same")])
    slow = proxy.hold("POST .*/binding", times=1)
    await moorage.pair("--kubeconfig", proxy.kubeconfig)
    await slow.reached.wait()
    await api.delete("Pod", "same")
    await api.create(pod("same", cpu=2))
    await waits(api, "same", "Unschedulable")
    slow.lift()
    await never(api.placements, 0.5)


async def test_another_schedulers_pod_takes_room_on_a_node_that_comes_later(api, moorage):
    await moorage.pair()
    await api.create(pod("theirs", cpu=3, schedulerName="another", nodeName="late"))
    await api.create(pod("large", cpu=2))
    await waits(api, "large", "Unschedulable")
    await api.create(node("late", cpu=4))
    await api.create(pod("small", cpu=1))
    await bound(api, "small")
    assert "large" not in await api.placements()


async def test_a_node_that_comes_back_during_a_bind_is_not_filled_twice(api, moorage, proxy):
    await api.create_all([node("a", cpu=2), pod("first", cpu=2)])
    slow = proxy.hold("POST .*/first/binding")
    shim = await moorage.shim(await moorage.core(), "--kubeconfig", proxy.kubeconfig)
    await slow.reached.wait()
    shim.send_signal(signal.SIGSTOP)  # so that the core hears of all this at once
    await api.delete("Node", "a")
    await api.create(node("a", cpu=2, labels={"back": "yes"}))
    await api.create(pod("second", cpu=2))
    await api.create(pod("probe", cpu=0, nodeSelector={"back": "yes"}))
    shim.send_signal(signal.SIGCONT)
    await bound(api, "probe")
    await waits(api, "second", "Unschedulable")
    slow.lift()
    assert await placed(api, 2) == {"first": "a", "probe": "a"}


async def test_a_pod_whose_bind_is_always_denied_backs_off_and_the_rest_proceed(
    api, moorage, proxy
):
    denial = {"expression": "object.metadata.name != 'denied'", "message": "not this one"}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    rules = {"resourceRules": [{**rule, "resources": ["pods/binding"]}]}
    for kind, spec in (
        ("Policy", {"matchConstraints": rules, "validations": [denial]}),
        ("PolicyBinding", {"policyName": "deny", "validationActions": ["Deny"]}),
    ):
        head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "deny"}}
        await api.create({**head, "kind": f"ValidatingAdmission{kind}", "spec": spec})
    await api.create_all([node("a", cpu=2), pod("denied")])
    await eventually(lambda: is_denied(api))
    await moorage.pair("--kubeconfig", proxy.kubeconfig)
    assert "not this one" in await waits(api, "denied", "SchedulerError")
    await eventually(lambda: len(proxy.seen("/denied/binding")) >= 2)
    await never(lambda: len(proxy.seen("/denied/binding")) > 4, 0.5)
    await api.create_all([pod("one"), pod("two")])
    assert (await placed(api, 2)).keys() == {"one", "two"}


async def is_denied(api):
    binding = {"metadata": {"name": "denied"}, "target": {"name": "a"}}
    path = "/api/v1/namespaces/default/pods/denied/binding"
    tried = api.request("POST", path, binding, params={"dryRun": "All"})
    return "not this one" in str(*await asyncio.gather(tried, return_exceptions=True))


async def test_a_bind_that_fails_unclearly_keeps_its_room(api, moorage, proxy):
    await api.create(node("a", cpu=1))
    await api.create(pod("first"))
    await api.create(pod("second"))
    proxy.fail("POST .*/first/binding", 504, applied=True, times=1)
    blind = proxy.hold("/pods\\?.*watch=1")
    await moorage.pair("--kubeconfig", proxy.kubeconfig)
    assert await bound(api, "first") == "a"
    await waits(api, "second", "Unschedulable")
    await never(lambda: proxy.seen("/second/binding"), 0.5)
    blind.lift()
    assert await api.placements() == {"first": "a"}


async def test_a_late_condition_never_lands_on_a_bound_pod(api, moorage, proxy):
    await api.create(pod("first"))
    slow = proxy.hold("PATCH .*/first/status")
    await moorage.pair("--kubeconfig", proxy.kubeconfig)
    await slow.reached.wait()
    await api.create(node("a"))
    await bound(api, "first")
    slow.lift()

    async def is_spoilt():
        return condition(await api.get("Pod", "first"), "PodScheduled")["status"] != "True"

    await never(is_spoilt, 0.5)


async def test_a_pod_deleted_before_its_application_is_accepted_leaves_nothing(api, moorage):
    await api.create(node("a", cpu=1))
    core = await moorage.core()
    shim = await moorage.shim(core)
    await eventually(lambda: shim.events("snapshot sent"))
    core.send_signal(signal.SIGSTOP)
    await api.create(pod("brief", labels={"applicationId": "brief"}))
    await asyncio.sleep(0.2)  # Lets the shim send it. If it has not, the test is only easier.
    await api.delete("Pod", "brief")
    await api.create(pod("next", labels={"applicationId": "next"}))
    core.send_signal(signal.SIGCONT)
    await bound(api, "next")

    async def only_the_next_is_left():
        active = await rest(core, "/partition/default/applications/active")
        return [each["applicationID"] for each in active] == ["next"]

    await eventually(only_the_next_is_left)


async def accepts(api, manifest):
    """Admission plugins learn of a new object a moment after it is stored."""
    path = "/api/v1/namespaces/default/pods"
    with contextlib.suppress(ApiError):
        return await api.request("POST", path, manifest, params={"dryRun": "All"})


async def test_restarts_bind_nothing_twice_and_keep_the_waiting_order(api, moorage, proxy):
    await api.create(node("a", cpu=1))
    core = await moorage.core()
    shim = await moorage.shim(core, "--kubeconfig", proxy.kubeconfig)
    slow = proxy.hold("POST .*/binding", times=1)
    await api.create(pod("running"))
    await slow.reached.wait()
    # These outrank it, so a new core that knew nothing of the bind would give them its room.
    head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    polite = {"metadata": {"name": "polite"}, "value": 9, "preemptionPolicy": "Never"}
    await api.create(head | polite)
    await eventually(lambda: accepts(api, pod("dry", priorityClassName="polite")))
    names = "w3", "w1", "w4", "w2"
    waiting = [await api.create(pod(name, priorityClassName="polite")) for name in names]
    waiting.sort(key=lambda p: (p["metadata"]["creationTimestamp"], p["metadata"]["name"]))

    address = core.grpc_address
    core.kill()
    await moorage.core("--listen", address)
    await eventually(lambda: len(shim.events("snapshot sent")) == 2)
    await never(api.placements, 0.5)
    slow.lift()
    current = "running"
    for turn, following in enumerate(each["metadata"]["name"] for each in waiting):
        assert (await placed(api, 1)).keys() == {current}
        if turn == 2:
            shim.kill()
            await moorage.shim(address, "--kubeconfig", proxy.kubeconfig)
        await api.delete("Pod", current)
        current = following
    assert (await placed(api, 1)).keys() == {current}
    assert len(proxy.seen("/binding")) == 5


async def test_a_bad_amount_costs_only_its_own_object(api, moorage):
    huge = [{"name": n, "image": "x", "resources": {"requests": {"memory": "5Ei"}}} for n in "ab"]
    await api.create_all([node("a"), node("vast", cpu="1e17"), pod("huge", containers=huge)])
    await api.create(pod("vague", annotations={"moorage.io/max-runtime": "soon"}))
    await api.create(pod("plain"))
    await moorage.pair()
    assert await bound(api, "plain") == "a"
    assert "overflows" in await waits(api, "huge", "Unschedulable")
    assert "overflows" in await event(api, "vast", "NodeRejected")
    assert "max-runtime is 'soon'" in await waits(api, "vague", "Unschedulable")
    await api.patch("Pod", "vague", {"metadata": {"annotations": {"moorage.io/max-runtime": "1h"}}})
    await bound(api, "vague")


def test_a_wrong_address_or_token_gets_one_line_without_the_token(shared_control_plane):
    user = {"token": "s3cr3t-t0ken"}
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        nowhere = f"https://127.0.0.1:{unused.getsockname()[1]}"
        for url, cause in ((nowhere, "cannot reach the API server"), ("", "Unauthorized")):
            kubeconfig = shared_control_plane.write_kubeconfig("wrong", user, url)
            flags = "--kubeconfig", kubeconfig, "--core", nowhere.removeprefix("https://")
            done = run_moorage("shim", *flags, env={"MOORAGE_LOG_LEVEL": "debug"})
            assert done.returncode == 1
            assert cause in done.stderr
            assert len(done.stderr.splitlines()) == 1
            assert user["token"] not in done.stderr + done.stdout
