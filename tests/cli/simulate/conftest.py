import csv
import json

import pytest
from typer.testing import CliRunner

from moorage_cli.commands.simulate import app

NODES = "sn,cpu_milli,memory_mib,gpu,model\na,8000,8192,4,T4\nb,8000,8192,4,V100\n"
COLUMNS = "name,num_gpu,creation_time,deletion_time,max_runtime,group,queue,gpu_spec"


@pytest.fixture
def simulate(tmp_path):
    def run(pods, *options):
        arguments = ["--json", "--out", tmp_path / "out.csv", *options]
        if pods:
            lines = [f"cpu_milli,memory_mib,{COLUMNS}", *(f"100,100,{pod}" for pod in pods)]
            (tmp_path / "pods.csv").write_text("\n".join(lines))
            (tmp_path / "nodes.csv").write_text(NODES)
            arguments += ["--nodes", tmp_path / "nodes.csv", "--pods", tmp_path / "pods.csv"]
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        with (tmp_path / "out.csv").open() as file:
            return json.loads(result.stdout), [tuple(row) for row in csv.reader(file)][1:]

    return run
