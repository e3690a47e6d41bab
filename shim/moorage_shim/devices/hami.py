"""HAMi's annotations and limits, as a class, a slice for each node and a claim for each pod."""

import json
from collections.abc import Mapping, Sequence

import msgspec

from moorage_api.errors import MoorageError
from moorage_api.quantity import parse_nanos, parse_quantity
from moorage_api.v1 import constraints_pb2
from moorage_api.v1 import devices_pb2 as pb
from moorage_shim.devices.containers import ranges
from moorage_shim.kube.objects import Node, Pod
from moorage_shim.translate.cost import Amounts, container_requests

GPU = "nvidia.com/gpu"
MEMORY, PERCENT, CORES = f"{GPU}mem", f"{GPU}mem-percentage", f"{GPU}cores"
LIMITS = frozenset({MEMORY, PERCENT, CORES})

REGISTER = "hami.io/node-nvidia-register"
CORDON = "hami.io/device-cordon"
ALLOCATED = "hami.io/vgpu-devices-allocated"
_NUMA_BIND = "nvidia.com/numa-bind"
# The attribute that each tests, and whether a GPU that is listed is wanted.
_CHOICES = {
    "nvidia.com/use-gputype": ("type", True),
    "nvidia.com/nouse-gputype": ("type", False),
    "nvidia.com/use-gpuuuid": ("uuid", True),
    "nvidia.com/nouse-gpuuuid": ("uuid", False),
}
ANNOTATIONS = frozenset({*_CHOICES, _NUMA_BIND})

DRIVER = "hami.io"
CLASS = pb.DeviceClass(name="HAMi", driver=DRIVER, extended_resource=GPU, protocol="hami")
CLAIM = f"({CLASS.protocol})"
_MIB = 2**20


class Gpu(msgspec.Struct):
    id: str = ""
    count: int = 0
    devmem: int = 0
    devcore: int = 0
    type: str = ""
    numa: int = 0
    mode: str = ""
    health: bool = False


def gpus_of(node: Node) -> list[Gpu] | None:
    """None unless HAMi's plugin serves it. Raises `MoorageError` if its list is unreadable."""
    if (text := node.metadata.annotations.get(REGISTER)) is None:
        return None
    try:
        gpus = msgspec.json.decode(text, type=list[Gpu])
    except msgspec.DecodeError as error:
        raise MoorageError(f"the annotation {REGISTER} is no JSON list of GPUs: {error}") from None
    # The annotation outlives the plugin, which offers each GPU `count` times.
    offered = parse_quantity(GPU, node.status.allocatable.get(GPU, 0))
    return gpus if offered and offered >= min((each.count for each in gpus), default=0) else None


def slice_message(node: Node, gpus: list[Gpu]) -> pb.DeviceObject:
    name = node.metadata.name
    cordoned = _listed(node.metadata.annotations.get(CORDON, ""))
    message = pb.DeviceSlice(name=f"{DRIVER}/{name}", driver=DRIVER, pool=name)
    for gpu in (each for each in gpus if each.mode != "mig"):
        device = message.devices.add(name=gpu.id, node=name, shareable=True)
        device.attributes["uuid"].text, device.attributes["type"].text = gpu.id, gpu.type
        device.attributes["numa"].number = gpu.numa
        sizes = {"memory": f"{gpu.devmem}Mi", "cores": gpu.devcore, "sharers": gpu.count}
        for capacity, size in sizes.items():
            device.capacity[capacity].value = str(size)
        if not gpu.health or gpu.id in cordoned:
            device.taints.add(key=f"{DRIVER}/unavailable", effect="NoSchedule")
    return pb.DeviceObject(slice=message)


def claim_message(
    containers: Sequence[Amounts], annotations: Mapping[str, str]
) -> constraints_pb2.DeviceClaim:
    """A request for each container, if any takes a share. Else one for the pod's whole GPUs."""
    claim, selectors = constraints_pb2.DeviceClaim(name=CLAIM), _selectors(annotations)
    shares = any(LIMITS.intersection(each) for each in containers)
    for index, asked in enumerate(containers):
        if LIMITS.intersection(asked) and not asked.get(GPU):
            raise MoorageError(f"a container that asks for a share must also ask for {GPU}: 1")
        if count := min(asked.get(GPU, 0), 1 << 31):
            request = claim.requests.add(name=str(index), resource="" if shares else GPU)
            option = request.options.add(device_class=CLASS.name, count=count, selectors=selectors)
            option.capacity.extend(_capacity(asked))
            if annotations.get(_NUMA_BIND, "").lower() in ("true", "t", "1"):
                claim.constraints.add(requests=[request.name], attribute="numa")
    return claim


def _capacity(asked: Amounts) -> list[constraints_pb2.CapacityRequest]:
    """What a request leaves out, it takes all of. All the cores are a GPU to itself."""
    request, wanted = constraints_pb2.CapacityRequest, []
    percent = min(asked.get(PERCENT, 0), 100)
    if memory := asked.get(MEMORY):
        wanted.append(request(name="memory", quantity=f"{memory}Mi"))
    elif percent:
        wanted.append(request(name="memory", percent=percent))
    cores = asked.get(CORES, 0 if memory or 0 < percent < 100 else 100)
    if cores < 100:
        wanted += [
            request(name="cores", quantity=str(cores)),
            request(name="sharers", quantity="1"),
        ]
    return wanted


def _selectors(annotations: Mapping[str, str]) -> list[str]:
    selectors = []
    for key, (attribute, wanted) in _CHOICES.items():
        value, test = f"device.attributes['{DRIVER}'].{attribute}", "{} == each"
        if listed := _listed(annotations.get(key, "")):
            if attribute == "type":
                listed, test = [each.upper() for each in listed], "{}.upperAscii().contains(each)"
            names = json.dumps(listed, ensure_ascii=False)
            selectors.append(f"{'' if wanted else '!'}{names}.exists(each, {test.format(value)})")
    return selectors


def _listed(text: str) -> list[str]:
    return [each for name in text.split(",") if (each := name.strip())]


def encoded(pod: Pod, results: Sequence[pb.DeviceResult]) -> str:
    """Each container's GPUs, as the plugin reads them."""
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    shares = any(LIMITS.intersection(container_requests(each)) for each in containers)
    own = [
        [each for each in results if each.request == str(index)]
        if shares
        else results[span.start : span.stop]
        for index, span in enumerate(ranges(pod.spec, GPU))
    ]
    return "".join("".join(map(_entry, each)) + ";" for each in own)


def _entry(result: pb.DeviceResult) -> str:
    memory, cores = (parse_nanos(result.consumed[name]) // 10**9 for name in ("memory", "cores"))
    return f"{result.device},NVIDIA,{memory // _MIB},{min(cores, 100)}:"


def allocation_message(pod: Pod) -> pb.DeviceAllocation:
    """Of a bound pod. An entry that cannot be read takes its whole GPU."""
    uid = pod.metadata.uid
    message = pb.DeviceAllocation(key=f"{uid}/{CLAIM}", reserved_for=[uid])
    for index, container in enumerate(pod.metadata.annotations[ALLOCATED][:8192].split(";")):
        for entry in filter(None, container.split(":")):
            uuid, *fields = entry.split(",")
            result = message.results.add(request=str(index), driver=DRIVER, device=uuid)
            result.pool = pod.spec.node_name
            sizes = [
                int(each)
                for each in fields[1:3]
                if each.isascii() and each.isdigit() and len(each) < 11
            ]
            if len(sizes) == 2 and sizes[1] < 100:
                result.share = True
                result.consumed.update(memory=f"{sizes[0]}Mi", cores=str(sizes[1]), sharers="1")
    return message
