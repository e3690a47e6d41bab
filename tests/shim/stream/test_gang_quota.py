"""The room that task groups hold counts against their namespace's ResourceQuotas."""

from tests.e2e.shim.helpers import group_pod, install_pod_groups, pod_group, task_group_pod, waits
from tests.support import bound, node, pod


def quota(name, hard, **spec):
    head = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name}}
    return head | {"spec": {"hard": hard, **spec}}


async def is_active(scripted, application, active):
    def so():
        known = scripted.applications.get(application)
        return bool(known and not known.inactive) == active

    await scripted.until(so)


async def test_a_small_pod_cannot_hold_the_cluster(api, moorage):
    await api.create_all([node("a", cpu=4), quota("small", {"requests.cpu": "100m"})])
    forever = "placeholderTimeoutInSeconds=999999999"
    await api.create(task_group_pod("hog", "hog", members=4, cpu="10m", policy=forever))
    await moorage.pair()
    assert "ResourceQuota small" in await waits(api, "hog", "WaitingForQuota")
    await api.create(pod("other", cpu=4, namespace="kube-public"))
    await bound(api, "other", "kube-public")


async def test_gangs_share_the_quota_with_each_other_and_with_pods(api, scripted):
    await api.create_all([node("a"), quota("q", {"limits.cpu": "5"})])
    await api.create(task_group_pod("first", "first", members=3, nodeName="a"))
    await api.create(task_group_pod("second", "second", members=3))
    await scripted.start_shim()
    assert "cpu=2" in await waits(api, "second", "WaitingForQuota")
    assert list(scripted.applications) == ["first"]

    await api.create(task_group_pod("member", "first"))  # It takes a hold's place.
    await api.create(pod("fills-the-quota"))
    await scripted.ask("fills-the-quota")
    assert not any(each.inactive for each in scripted.sent("update_application"))
    await api.create(pod("one-too-many", schedulerName="another"))
    await is_active(scripted, "first", False)
    await waits(api, "member", "WaitingForQuota")

    await api.delete("Pod", "one-too-many")
    await is_active(scripted, "first", True)
    await api.patch("ResourceQuota", "q", {"spec": {"hard": {"limits.cpu": "7"}}})
    await scripted.application_of("second")


async def test_a_quota_counts_only_within_its_scopes(api, scripted):
    high = {"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}
    await api.create(quota("urgent", {"pods": "1"}, scopeSelector={"matchExpressions": [high]}))
    await api.create(quota("timed", {"pods": "2"}, scopes=["Terminating"]))
    await api.create(task_group_pod("endless", "endless", members=3))
    await api.create(task_group_pod("timed", "timed", members=3, activeDeadlineSeconds=60))
    await scripted.start_shim()
    await scripted.application_of("endless")
    assert "ResourceQuota timed" in await waits(api, "timed", "WaitingForQuota")


async def test_after_the_capped_timeout_a_soft_gang_goes_on_without_holds(api, scripted):
    await api.create(quota("q", {"cpu": "2"}))
    for style in ("Soft", "Hard"):
        policy = f"placeholderTimeoutInSeconds=999999999 gangSchedulingStyle={style}"
        await api.create(task_group_pod(style.lower(), style, members=3, policy=policy))
    await scripted.start_shim(max_gang_timeout=1)
    assert not (await scripted.application_of("soft")).HasField("gang")
    await waits(api, "hard", "WaitingForQuota")
    await api.delete("ResourceQuota", "q")
    assert (await scripted.application_of("hard")).gang.timeout == 1


async def test_a_running_pod_is_counted_though_the_core_refuses_its_gang(api, scripted):
    scripted.place = lambda application: None if application.HasField("gang") else "root.a"
    await api.create(task_group_pod("runs", "job", members=2, nodeName="a"))
    await api.create(task_group_pod("waits", "job"))
    await scripted.start_shim()
    await scripted.until(lambda: "job" in scripted.applications)
    await scripted.ask("runs", lambda ask: ask.application == "job")
    await waits(api, "waits", "ApplicationRejected")


async def test_room_held_for_a_pod_groups_lost_member_counts_too(api, scripted):
    await install_pod_groups(api)
    await api.create_all([quota("q", {"cpu": "5"}), pod_group("g", 2)])
    await api.create(group_pod("small", "g", nodeName="a"))
    await api.create(group_pod("large", "g", nodeName="a", cpu=4))
    await scripted.start_shim()
    await api.delete("Pod", "large")
    await scripted.until(lambda: scripted.sent("release_ask"))
    await api.create(pod("takes-its-quota", cpu=4))
    await is_active(scripted, "g", False)

    await api.delete("Pod", "takes-its-quota")
    await is_active(scripted, "g", True)
    scripted.commands.clear()
    await api.create(group_pod("replacement", "g", cpu=4))  # It takes the hold's place.
    await scripted.application_of("replacement")
    await api.create(pod("later", cpu=0))
    await scripted.application_of("later")
    assert not scripted.sent("update_application")
