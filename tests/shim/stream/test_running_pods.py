"""Nothing that a tenant writes into a running pod takes it out of its queue."""

from itertools import takewhile

from moorage_shim.kube.objects import SUBMITTED
from tests.support import condition, node, pod


async def test_new_labels_do_not_move_it_even_after_a_restart(api, scripted):
    await api.create(pod("p", nodeName="a", labels={"queue": "root.small", "applicationId": "job"}))
    await scripted.start_shim()
    await scripted.application_of("p")
    await api.patch("Pod", "p", {"metadata": {"labels": {"queue": "none", "applicationId": "x"}}})

    async def recorded():
        return condition(await api.get("Pod", "p"), SUBMITTED)

    await scripted.until(recorded)
    await scripted.start_shim()
    application = await scripted.application_of("p")
    assert (application.id, application.queue) == ("job", "root.small")


async def test_it_stays_in_its_application_however_large_it_grows(api, scripted):
    key = "x" * 60 + ".example.com/" + "y" * 50
    labels = {f"{key}{i}": "v" * 63 for i in range(2500)}
    tolerations = [{"key": f"{key}{i}", "operator": "Exists"} for i in range(4200)]
    await api.create_all([node("a"), pod("p", nodeName="a", tolerations=tolerations)])
    await api.create(pod("q", nodeName="a", labels=labels))
    await scripted.start_shim()
    assert await scripted.application_of("p") and await scripted.application_of("q")
    assert max(each.ByteSize() for each in scripted.commands) < 400 << 10


async def test_an_interrupted_eviction_is_known_before_anything_is_placed(api, proxy, scripted):
    """Or the replacement of a gang's member would be bound beside victims, and be left alone."""
    mark = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    for name, application in {"victim": "whole", "marked": "half", "unmarked": "half"}.items():
        await api.create(pod(name, nodeName="a", labels={"applicationId": application}))
        if name != "unmarked":
            await api.patch("Pod", name, {"status": {"conditions": [mark]}}, subresource="status")
    proxy.fail("DELETE .*/pods/", 500)
    await scripted.start_shim()
    before = takewhile(lambda each: not each.set_scheduling.enabled, scripted.commands)
    assert {each.put_ask.name for each in before if each.put_ask.terminating} == {"victim"}


async def test_a_new_core_hears_first_of_the_limit_that_it_began_with(api, scripted):
    key = "moorage.io/max-runtime"
    for name in ("raised", "dropped"):
        await api.create(pod(name, nodeName="a"))
        await api.patch("Pod", name, {"metadata": {"annotations": {key: "40s"}}})
    await scripted.start_shim()
    for name, limit in {"raised": "2h", "dropped": None}.items():
        await scripted.application_of(name)
        await api.patch("Pod", name, {"metadata": {"annotations": {key: limit}}})

    async def recorded():
        pods = [await api.get("Pod", name) for name in ("raised", "dropped")]
        return all(condition(each, SUBMITTED) for each in pods)

    await scripted.until(recorded)
    await scripted.stop_shim()
    scripted.commands.clear()
    scripted.asks.clear()
    await scripted.start_shim()
    for name, limit in {"raised": 7200, "dropped": 0}.items():
        await scripted.application_of(name)
        asks = [each.put_ask for each in scripted.commands if each.put_ask.name == name]
        assert [ask.max_runtime for ask in asks] == [40, limit]
