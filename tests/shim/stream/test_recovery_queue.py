"""Pending pods never follow a running one into the queue for what no rule accepts."""

import pytest

from moorage_api.v1 import scheduler_pb2 as pb
from tests.e2e.shim.helpers import waits
from tests.support import pod

RECOVERY = "root.@recovery@"


@pytest.fixture
async def recovering(api, scripted):
    def place(application):
        if application.queue != "root.gone":
            return application.queue
        return RECOVERY if "application.create.force" in application.tags else None

    scripted.place = place
    labels = {"applicationId": "job", "queue": "root.gone"}
    await api.create(pod("a-runs", labels=labels, nodeName="a"))
    await api.create(pod("b-waits", labels=labels | {"queue": "root.other"}))
    await scripted.start_shim()
    assert "no queue accepts" in await waits(api, "b-waits", "ApplicationRejected")
    await scripted.ask("b-waits", lambda ask: ask.blocked and not ask.application)
    await scripted.application_of("a-runs")


async def test_they_join_it_when_the_core_has_moved_it_back(scripted, recovering):
    moved = pb.ApplicationUpdate(id="job", queue="root.gone", state="Running")
    scripted.decide(pb.Decision(application=moved))
    assert (await scripted.application_of("b-waits")).id == "job"
    assert not scripted.sent("remove_application")


async def test_they_are_judged_afresh_when_the_running_pods_have_gone(api, scripted, recovering):
    await api.delete("Pod", "a-runs")
    application = await scripted.application_of("b-waits")
    assert (application.id, application.queue) == ("job", "root.other")
    assert "application.create.force" not in application.tags
