"""With `--share-gpus`, a trace's GPUs are devices that pods may share, as DRA would offer them."""

from moorage_api.v1 import constraints_pb2
from moorage_api.v1 import devices_pb2 as pb
from moorage_cli.simulate.trace import GPU, WHOLE_GPU, TraceNode
from moorage_core.engine import commands as cmd
from moorage_core.model import Binding
from moorage_core.model.devices import DeviceChoice

_DRIVER = "trace.moorage.io"  # and the name of its class
_CAPACITY = "memory"


def device_class() -> cmd.PutDeviceObject:
    """It also serves the pods that ask for whole GPUs."""
    known = pb.DeviceClass(name=_DRIVER, driver=_DRIVER, extended_resource=GPU)
    known.protocol = "simulated"  # beside any class of a snapshot
    return cmd.PutDeviceObject(pb.DeviceObject(device_class=known))


def devices_of(node: TraceNode) -> cmd.PutDeviceObject:
    capacity = {_CAPACITY: pb.DeviceCapacity(value=str(WHOLE_GPU))}
    devices = (
        pb.Device(name=str(index), node=node.name, capacity=capacity, shareable=True)
        for index in range(node.shared_gpus)
    )
    known = pb.DeviceSlice(name=node.name, driver=_DRIVER, pool=node.name, devices=devices)
    return cmd.PutDeviceObject(pb.DeviceObject(slice=known))


def claim_for(share: int) -> constraints_pb2.DeviceClaim:
    claim = constraints_pb2.DeviceClaim(name="gpu")
    option = claim.requests.add(name="gpu").options.add(device_class=_DRIVER, count=1)
    option.capacity.add(name=_CAPACITY, quantity=str(share))
    return claim


def names_in(binding: Binding) -> tuple[str, ...]:
    """Of the devices that a pod was given. A trace's are named by their indexes."""
    choices = (each for each in binding.assigned if isinstance(each, DeviceChoice))
    return tuple(result.device[2] for each in choices for result in each.allocation.results)
