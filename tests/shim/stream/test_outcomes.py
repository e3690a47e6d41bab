"""How the core is told that an application ended."""

import pytest

from moorage_api.v1.workloads_pb2 import Outcome
from moorage_shim.kube.meta import Condition, Meta, OwnerReference
from moorage_shim.kube.objects import Pod, PodStatus
from moorage_shim.outcomes import after
from tests.support import job, pod

PREEMPTED = Condition("DisruptionTarget", "True", "PreemptionByScheduler")


def ended(phase, deleted=False, owner="", conditions=()):
    owners = (OwnerReference(kind=owner, controller=True),) if owner else ()
    meta = Meta(deletion_timestamp="now" if deleted else None, owner_references=owners)
    return Pod(meta, status=PodStatus(phase, conditions=conditions))


@pytest.mark.parametrize(
    ("pods", "outcome"),
    [
        ([ended("Succeeded")], "COMPLETED"),
        ([ended("Failed"), ended("Succeeded")], "FAILED"),
        ([ended("Failed", deleted=True)], "DELETED"),
        ([ended("Succeeded", deleted=True)], "DELETED"),
        ([ended("Failed", deleted=True, conditions=(PREEMPTED,))], "PREEMPTED"),
        ([ended("Succeeded"), ended("Running", deleted=True)], "COMPLETED"),
        ([ended("Failed", owner="Pod"), ended("Succeeded")], "COMPLETED"),
    ],
)
def test_the_pods_ends_give_the_outcome(pods, outcome):
    ending = None
    for each in pods:
        ending = after(ending, each)
    assert Outcome.Name(ending.outcome) == f"OUTCOME_{outcome}"


async def test_a_jobs_own_state_corrects_it_but_never_removes_its_new_pods(api, scripted):
    def removals():
        return [Outcome.Name(each.outcome) for each in scripted.sent("remove_application")]

    async def make_pod(name):
        manifest = pod(name)
        reference = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "controller": True}
        manifest["metadata"]["ownerReferences"] = [reference | {"uid": owner["metadata"]["uid"]}]
        await api.create(manifest)
        await scripted.application_of(name)

    owner = await api.create(job("train"))
    await scripted.start_shim()
    await make_pod("first")
    await api.delete("Pod", "first")
    await scripted.until(lambda: removals() == ["OUTCOME_RETRYING"])
    await make_pod("second")
    await api.patch("Job", "train", {"spec": {"suspend": True}})
    await api.create(pod("later"))
    await scripted.ask("later")
    assert removals() == ["OUTCOME_RETRYING"]
    await api.delete("Pod", "second")
    await scripted.until(lambda: removals()[1:] == ["OUTCOME_SUSPENDED"])
    await api.delete("Job", "train")
    await scripted.until(lambda: removals()[-1] == "OUTCOME_DELETED")
