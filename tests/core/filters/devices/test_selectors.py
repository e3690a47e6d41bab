import pytest

from moorage_api.v1 import devices_pb2 as pb
from moorage_core.filters.devices import cel_text
from moorage_core.filters.devices.objects import Slice
from moorage_core.filters.devices.selectors import Selector
from tests.core.filters.devices.devices import DRIVER, DeviceRig, claim, device, option

A = f"device.attributes['{DRIVER}']"
MEMORY = f"device.capacity['{DRIVER}'].memory"


def devices(*messages):
    return Slice.read(pb.DeviceSlice(driver=DRIVER, pool="p", devices=messages)).devices


[H100] = devices(
    device(
        memory="80Gi",
        model="NVIDIA H100",
        numa=1,
        healthy=True,
        address="10.1.2.3",
        driverVersion={"version": "580.95.5-rc.2+build"},
        **{"bus.example.com/root": "pci0"},
    )
)


@pytest.mark.parametrize(
    "text",
    [
        f"device.driver == '{DRIVER}' && !device.allowMultipleAllocations",
        f"{A}.numa == 1 && {A}.healthy && {A}['model'].lowerAscii().matches('h1.0$')",
        f"{A}.numa < 1.5",
        "device.attributes['bus.example.com'].root == 'pci0'",
        f"!has({A}.absent) && {A}.?absent.orValue(3) == 3 && !('x' in device.attributes['no'])",
        f"{MEMORY} == quantity('81920Mi') && {MEMORY}.isGreaterThan(quantity('80G'))",
        f"{MEMORY}.sub(quantity('79Gi')).add(1).asInteger() == 1073741825",
        "quantity('-500m').sign() == -1 && !quantity('1500m').isInteger() && !isQuantity('x')",
        f"{A}.driverVersion.isLessThan(semver('580.95.5')) && {A}.driverVersion.minor() == 95",
        f"{A}.driverVersion == semver('580.95.5-rc.2')",
        f"{A}.driverVersion.compareTo(semver('580.95.5-rc.10')) == -1",
        "semver('v01.2', true) == semver('1.2.0') && !isSemver('1.2')",
        f"cel.bind(g, {A}, g.model.split(' ').exists(word, word == 'H100'))",
        f"{A}.exists(name, value, name == 'numa' && value == 1)",
        "[5, 6] . all (i, v, v == i + 5) && [5, 6].existsOne(i, v, i == 0) // a comment, (",
        "[5, 6].transformList(i, v, i > 0, v * 2) == [12] && [1, 2].map(x, x > 1, x) == [2]",
        "sets.contains([1, 2], [2]) && !sets.intersects([1], [2]) && sets.equivalent([1], [1, 1])",
        "[1, 2].sum() == 3 && [2, 1].min() == 1 && [1, 2].isSorted() && [7, 7].lastIndexOf(7) == 1",
        "lists.range(3) == [0, 1, 2] && 'a1b22'.findAll('[0-9]+') == ['1', '22']",
        f"cidr('10.0.0.0/8').containsIP({A}.address) && ip({A}.address).family() == 4",
        "url('https://example.com:8/a').getPort() == '8' && 'x.all(' == \"x\" + '.all('",
    ],
)
def test_what_kubernetes_allows_holds(text):
    selector = Selector(text)
    assert (selector.matches(H100), selector.fault, selector.error) == (True, "", "")
    assert not Selector(f"!({text}\n)").matches(H100)


def test_it_is_evaluated_once_for_devices_that_differ_only_in_what_it_does_not_read():
    fleet = devices(*(device(uuid=f"GPU-{n}", numa=n % 2) for n in range(100)))
    for text in (f"{A}.numa == 1", f"cel.bind(g, {A}, 'numa' in g && g.?numa.orValue(0) == 1)"):
        selector = Selector(text)
        assert sum(map(selector.matches, fleet)) == 50
        assert selector.evaluations == 2


@pytest.mark.parametrize(
    "text",
    [
        f"{A}['uu' + 'id'] == 'GPU-1'",
        f"{A}.exists(k, {A}[k] == 'GPU-1')",
        f"cel.bind(g, {A}, g.exists(k, v, v == 'GPU-1'))",
        f"cel.bind(d, device, d.attributes['{DRIVER}'].exists(k, v, v == 'GPU-1'))",
    ],
)
def test_one_that_may_read_any_attribute_sees_each_device(text):
    assert cel_text.names_read(text) is None
    fleet = devices(*(device(uuid=f"GPU-{n}") for n in range(3)))
    assert list(map(Selector(text).matches, fleet)) == [False, True, False]


def test_true_is_not_taken_for_one():
    selector = Selector(f"{A}.x == true")
    assert list(map(selector.matches, devices(device(x=1), device(x=True)))) == [False, True]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("device.driver ==", "does not compile"),
        ("nonsense(1)", "undeclared reference to 'nonsense'"),
        ("(" * 5000, "nested too deeply"),
        ("true || " * 2000 + "true", "longer than"),
        ("lists.range(900).all(a, lists.range(900).all(b, a + b >= 0))", "costs too much"),
        ("lists.range(900000).size() > 0", "costs too much"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_selector_harms_only_its_own_pod_and_is_named(text, cause):
    rig = DeviceRig()
    rig.gpu_node("n", 1)
    assert rig.place("bad", claim(option(cel=text))) is None
    assert cause in rig.told("bad").message
    assert rig.place("good") == ["d0"]


def test_a_device_that_lacks_the_attribute_is_passed_over():
    rig, wanted = DeviceRig(), claim(option(cel=f"{A}.model == 'x'"))
    rig.gpu_node("n", [device(), device(model="x")])
    assert rig.place("first", wanted) == ["d1"]
    assert rig.place("typo", claim(option(cel=f"{A}.modle == 'x'"))) is None
    assert 'a selector fails: Key not found in map : "modle"' in rig.told("typo").message
