"""Short ways to publish devices to an engine, and to ask for them."""

from moorage_api.v1 import constraints_pb2 as claims_pb
from moorage_api.v1 import devices_pb2 as pb
from moorage_core.engine import commands as cmd
from moorage_core.model.devices import DeviceChoice
from tests.core.engine.rig import Rig

DRIVER, GPU = "gpu.example.com", "example.com/gpu"
_KINDS = {str: "text", int: "number", bool: "flag"}


def device(name="", node="", memory=None, shareable=False, consumes=None, taints=(), **attributes):
    message = pb.Device(name=name, node=node, shareable=shareable)
    for key, value in attributes.items():
        fields = value if isinstance(value, dict) else {_KINDS[type(value)]: value}
        message.attributes[key].CopyFrom(pb.DeviceAttribute(**fields))
    if memory is not None:
        fields = memory if isinstance(memory, dict) else {"value": memory}
        message.capacity["memory"].CopyFrom(pb.DeviceCapacity(**fields))
    for key in taints:
        message.taints.add(key=key, effect="NoSchedule")
    message.consumes.extend(counter_sets(consumes))
    return message


def counter_sets(sets):
    return [
        pb.CounterSet(name=name, counters={key: str(n) for key, n in counters.items()})
        for name, counters in (sets or {}).items()
    ]


def option(count=1, cel=(), device_class="gpu", memory=None, **fields):
    capacity = [claims_pb.CapacityRequest(name="memory", quantity=memory)] if memory else []
    selectors = [cel] if isinstance(cel, str) else cel
    return claims_pb.DeviceOption(
        device_class=device_class, count=count, selectors=selectors, capacity=capacity, **fields
    )


def claim(*requests, name="c", same=None, distinct=None, **fields):
    """Each request is an option, or a list of them. They are named r0, r1 and so on."""
    message = claims_pb.DeviceClaim(name=name, **fields)
    for number, each in enumerate(requests or [option()]):
        message.requests.add(name=f"r{number}", options=each if isinstance(each, list) else [each])
    if same or distinct:
        message.constraints.add(attribute=same or distinct, distinct=bool(distinct))
    return message


def needing(*claims):
    return claims_pb.Constraints(device_claims=claims or [claim()]).SerializeToString()


class DeviceRig(Rig):
    """Its class `gpu` has the devices of `DRIVER`, and stands for `GPU`."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.device_class("gpu", driver=DRIVER, extended_resource=GPU)

    def put(self, **fields):
        self.send(cmd.PutDeviceObject(pb.DeviceObject(**fields)))

    def device_class(self, name, **fields):
        self.put(device_class=pb.DeviceClass(name=name, **fields))

    def publish(self, pool, devices, node=None, name=None, driver=DRIVER, counters=None, **fields):
        """A count, or devices. They are in the node that has the pool's name, unless it is ""."""
        message = pb.DeviceSlice(name=name or pool, driver=driver, pool=pool, **fields)
        message.counters.extend(counter_sets(counters))
        for n, each in enumerate([device()] * devices if isinstance(devices, int) else devices):
            message.devices.append(each)
            message.devices[-1].name = each.name or f"d{n}"
            message.devices[-1].node = pool if node is None else node
        self.put(slice=message)

    def gpu_node(self, name, devices, cpu=64, labels=None, **fields):
        self.node(name, cpu, labels=labels)
        self.publish(name, devices, **fields)

    def choices(self, key):
        assigned = self.s.partition.asks[key].binding.assigned
        return [each for each in assigned if isinstance(each, DeviceChoice)]

    def devices_of(self, key):
        """None while it waits."""
        if self.where(key) is None:
            return None
        return [r.device[2] for each in self.choices(key) for r in each.allocation.results]

    def store(self, key):
        """As the shim does once it has written the pod's claims."""
        for each in self.choices(key):
            results = each.message().results
            self.put(
                allocation=pb.DeviceAllocation(key=each.key, results=results, reserved_for=[key])
            )

    def foreign(self, key, pool, *names):
        results = [pb.DeviceResult(driver=DRIVER, pool=pool, device=name) for name in names]
        self.put(allocation=pb.DeviceAllocation(key=key, results=results))

    def deallocate(self, key):
        self.put(allocation=pb.DeviceAllocation(key=key), removed=True)

    def place(self, key, *claims, app="a", **fields):
        if app not in self.s.partition.applications:
            self.app(app)
        self.ask(key, app, constraints=needing(*claims), **fields)
        self.settle()
        return self.devices_of(key)
