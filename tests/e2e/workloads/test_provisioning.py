"""A queue whose admission check asks an autoscaler for nodes. The test plays the autoscaler."""

from tests.e2e.workloads.scenario import scenario
from tests.e2e.workloads.world import state


async def open_with_check(world):
    await world.open(nodes=())
    common = {"apiVersion": "kueue.x-k8s.io/v1beta2", "metadata": {"name": world.name}}
    config = {"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": world.name}
    spec = {"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": config}
    await world.api.create(common | {"kind": "AdmissionCheck", "spec": spec})
    await world.patch("ClusterQueue", world.name, admissionChecks=[world.name])

    async def queue_is(wanted):
        await world.until(lambda: state(world.get("ClusterQueue", world.name), "Active") == wanted)

    await queue_is("False/AdmissionCheckInactive")
    spec = {"provisioningClassName": "atomic", "retryStrategy": {"backoffBaseSeconds": 1}}
    await world.api.create(common | {"kind": config["kind"], "spec": spec})
    await queue_is("True/Ready")


async def answer(world, attempt, outcome):
    async def only_request():
        found = await world.api.list_all("ProvisioningRequest", world.name)
        return len(found) == 1 and found[0]["metadata"]["name"].endswith(f"-{attempt}") and found[0]

    request = await world.until(only_request)
    change = {"status": {"conditions": [{"type": outcome, "status": "True"}]}}
    await world.api.patch(
        request["kind"], request["metadata"]["name"], change, world.name, "status"
    )
    return request


@scenario
async def test_a_job_asks_for_nodes_that_do_not_exist_and_still_starts_whole(world):
    await open_with_check(world)
    await world.submit("Job", "a", pods=2)
    await answer(world, 1, "Failed")
    await world.add_node(0, cpu=1)
    request = await answer(world, 2, "Provisioned")
    [pod_set] = request["spec"]["podSets"]
    template = await world.api.get("PodTemplate", pod_set["podTemplateRef"]["name"], world.name)
    assert (pod_set["count"], template["template"]["spec"]["nodeSelector"]) == (2, world.pool)

    def both_wait():
        reasons = [state(pod, "PodScheduled") for pod in world.pods("a")]
        return reasons == ["False/Unschedulable"] * 2

    await world.until(both_wait)
    await world.add_node(1, cpu=1)
    [pod, _] = await world.running("a")
    consumed = pod["metadata"]["annotations"]["autoscaling.x-k8s.io/consume-provisioning-request"]
    assert consumed == request["metadata"]["name"]

    async def all_gone():
        kinds = "ProvisioningRequest", "PodTemplate"
        return not any([await world.api.list_all(kind, world.name) for kind in kinds])

    await world.set_suspended("Job", "a", True)
    await world.until(all_gone)
