from moorage_api.v1 import devices_pb2 as pb
from moorage_shim.devices.allocations import Allocations


def allocation(device):
    return pb.DeviceAllocation(key="claim", results=[{"device": device}], reserved_for=["pod"])


def told_after_storing(device):
    told = []
    allocations = Allocations(told.append)
    allocations.assume(allocation("gpu-0"))
    allocations.store("claim", "uid", allocation(device), "2")
    assert allocations.is_stored("claim")
    assert not allocations.is_assumed("claim")
    return [each.allocation.results[0].device for each in told]


def test_the_core_does_not_hear_of_its_own_choice_twice():
    assert told_after_storing("gpu-0") == ["gpu-0"]


def test_the_core_hears_when_another_device_was_stored():
    assert told_after_storing("gpu-1") == ["gpu-0", "gpu-1"]
