"""Which of a pod's devices each container gets, when it asks for them as an extended resource."""

from moorage_shim.kube.objects import PodSpec
from moorage_shim.translate.cost import container_requests


def ranges(spec: PodSpec, resource: str) -> list[range]:
    """For each init container, and then each other. One that ends gives its devices back."""
    taken, found = 0, []
    for index, container in enumerate((*spec.init_containers, *spec.containers)):
        found.append(range(taken, taken + container_requests(container).get(resource, 0)))
        if index >= len(spec.init_containers) or container.restart_policy == "Always":
            taken = found[-1].stop
    return found
