import pytest

from moorage_api.errors import ConfigError
from moorage_api.v1.devices_pb2 import DeviceClassMapping, DeviceCostSource
from moorage_shim.workloads.config import parse


def mappings(*entries):
    settings = parse(f"resources: {{deviceClassMappings: [{', '.join(entries)}]}}".encode())
    assert settings.unsupported == ()
    return settings.device_class_mappings


def test_mappings_are_read_with_their_sources():
    counter = "{counter: {name: memory, driver: d, deviceSelector: {cel: {expression: 'true'}}}}"
    assert mappings(
        "{name: gpus, deviceClassNames: [a, b]}",
        f"{{name: gpu-memory, deviceClassNames: [mig], sources: [{counter}]}}",
    ) == (
        DeviceClassMapping(name="gpus", classes=["a", "b"]),
        DeviceClassMapping(
            name="gpu-memory",
            classes=["mig"],
            sources=[DeviceCostSource(counter="memory", driver="d", selector="true")],
        ),
    )


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("{name: x}", "needs a name and deviceClassNames"),
        ("{name: x, deviceClassNames: [a]}", "'a' is mapped twice"),
        ("{name: x, deviceClasNames: [b]}", "deviceClassNames"),
        ("{name: x, deviceClassNames: [b], sources: [{}]}", "either a counter or a capacity"),
    ],
)
def test_a_mistake_is_named(entry, cause):
    with pytest.raises(ConfigError, match=cause):
        mappings("{name: gpus, deviceClassNames: [a]}", entry)
