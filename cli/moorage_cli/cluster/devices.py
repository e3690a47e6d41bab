"""Builders for what a GPU driver publishes, and for the claims that ask for it."""

from typing import Any

from moorage_cli.cluster.api import Object
from moorage_cli.cluster.objects import GPU

DRIVER = "gpu.nvidia.com"
CLAIM_CONTROLLER = "resourceclaim-controller"
_GATES = (
    "ConsumableCapacity",
    "DeviceBindingConditions",
    "DeviceTaints",
    "ExtendedResource",
    "PartitionableDevices",
)
#: For the API server, in which these features are still alpha.
FLAGS = (
    *(f"--feature-gates=DRA{gate}=true" for gate in _GATES),
    "--runtime-config=resource.k8s.io/v1alpha3=true",
)


def gpu_class() -> Object:
    selectors = [{"cel": {"expression": f"device.driver == '{DRIVER}'"}}]
    return _resource("DeviceClass", DRIVER, {"selectors": selectors, "extendedResourceName": GPU})


def gpu_slice(node: str, count: int, model: str = "H100", **fields: Any) -> Object:
    """Of 80Gi each. Other keywords go into each device."""
    traits = {
        "attributes": {"productName": {"string": model}},
        "capacity": {"memory": {"value": "80Gi"}},
    }
    devices = [{"name": f"gpu-{number}", **traits, **fields} for number in range(count)]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}
    return _resource("ResourceSlice", node, spec)


def claim(name: str, *, namespace: str = "default", memory: str = "", **fields: Any) -> Object:
    """For one GPU, or with `memory` for a share of one. Other keywords go into the request."""
    share = {"capacity": {"requests": {"memory": memory}}} if memory else {}
    request = {"name": "gpu", "exactly": {"deviceClassName": DRIVER, **share, **fields}}
    return _resource("ResourceClaim", name, {"devices": {"requests": [request]}}, namespace)


def claim_template(name: str, **fields: Any) -> Object:
    """The keywords are those of `claim`."""
    made = claim(name, **fields)
    return made | {"kind": "ResourceClaimTemplate", "spec": {"spec": made["spec"]}}


def from_template(name: str) -> Object:
    """Keywords for `objects.pod` and `objects.job`."""
    return {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}]}


def _resource(kind: str, name: str, spec: Object, namespace: str = "") -> Object:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec}
