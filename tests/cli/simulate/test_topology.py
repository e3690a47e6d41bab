import json

import pytest
import yaml
from typer.testing import CliRunner

from moorage_api.errors import MoorageError
from moorage_cli.cluster import objects
from moorage_cli.commands.simulate import app

PLACES = [("a", "x"), ("a", "x"), ("b", "x"), ("c", "y"), ("c", "y"), ("c", "y")]
NODES = "sn,cpu_milli,memory_mib,gpu,Rack,block\n" + "".join(
    f"n{index},8000,8192,1,{rack},{block}\n" for index, (rack, block) in enumerate(PLACES)
)
HEADER = (
    "name,cpu_milli,memory_mib,num_gpu,creation_time,deletion_time,group,"
    "required_topology,preferred_topology\n"
)


def gang(name, asks, pods=3):
    return "".join(f"{name}{index},1,1,1,0,10,{name},{asks}\n" for index in range(pods))


@pytest.fixture
def replay(tmp_path):
    def replay(pods, *options, nodes=NODES):
        (tmp_path / "nodes.csv").write_text(nodes)
        (tmp_path / "pods.csv").write_text(HEADER + pods)
        files = ["--nodes", tmp_path / "nodes.csv", "--pods", tmp_path / "pods.csv"]
        arguments = list(map(str, [*files, "--json", *options]))
        return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)

    return replay


@pytest.mark.parametrize("kueue", [False, True])
def test_a_required_column_is_waited_for_and_a_preferred_one_is_not(replay, tmp_path, kueue):
    queue = objects.cluster_queue("cq", {"cpu": 99, "memory": "1Ti", objects.GPU: 99})
    (tmp_path / "kueue.yaml").write_text(yaml.safe_dump_all([objects.resource_flavor(), queue]))
    options = ["--config", tmp_path / "kueue.yaml"] if kueue else []
    required = replay(gang("g", "Rack,") + gang("h", "rack,"), *options)
    assert (required["seconds"], required["spans"]["rack"]["in_one"]) == (20, 2)
    narrowed = replay(gang("g", "block,rack") + gang("h", "block,rack"), *options)
    assert narrowed["seconds"] == 10
    assert narrowed["spans"]["block"]["max"] == 1
    assert narrowed["spans"]["rack"] == {"gangs": 2, "in_one": 1, "mean": 1.5, "max": 2}


@pytest.mark.parametrize(
    ("pods", "cause"),
    [
        (gang("g", "zone,"), r"nodes.csv: the header lacks the column\(s\) zone"),
        (gang("g", "rack,") + "z,1,1,1,0,10,g,block,\n", "line 5, column required_topology"),
    ],
)
def test_a_request_that_cannot_be_met_as_written_names_its_cause(replay, pods, cause):
    with pytest.raises(MoorageError, match=cause):
        replay(pods)


def test_a_rack_is_inside_its_block_though_every_block_has_one_of_its_name(replay):
    rows = (f"{block}{rack},8000,8192,1,{rack},{block}\n" for block in "xy" for rack in "ab")
    nodes = "sn,cpu_milli,memory_mib,gpu,rack,block\n" + "".join(rows)
    spans = replay(gang("g", "block,rack", pods=2), nodes=nodes)["spans"]
    assert (spans["block"]["max"], spans["rack"]["max"]) == (1, 2)
