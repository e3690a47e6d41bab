"""The examples in docs/workloads.md are true."""

import re
from pathlib import Path

import yaml

from moorage_shim.workloads import job_control, job_workload
from moorage_shim.workloads.config import parse
from moorage_shim.workloads.kinds import job as job_kind
from moorage_shim.workloads.kinds.access import chart_rules
from moorage_shim.workloads.settings import EVICTION_DEADLINE, Settings
from moorage_shim.workloads.view import View
from tests.shim.workloads.builders import decoded
from tests.support import pod_spec, run_moorage
from tests.support.crds import install_crds

MANUAL = (Path(__file__).parents[3] / "docs" / "workloads.md").read_text()


def test_the_configuration_shown_is_the_default():
    [text] = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
    assert parse(text.encode()) == Settings(eviction_deadline=EVICTION_DEADLINE)


def test_the_kind_that_the_manual_adds_queues_and_gets_its_rules():
    text = (Path(__file__).parents[3] / "docs" / "kinds.md").read_text()
    scope = vars(job_kind).copy()
    exec(re.findall(r"```python\n(.*?)```", text, re.DOTALL)[-1], scope)
    render = decoded(scope["Render"], {"spec": {"replicas": 3, "template": {"spec": pod_spec()}}})
    assert job_workload.create(render, View(), ()).body["spec"]["podSets"][0]["count"] == 3
    assert job_control.stop(render, None, "").body["spec"] == {"suspend": True}
    assert all("renders" in str(rules) for rules in chart_rules(render.access()).values())


async def test_the_api_server_accepts_every_field_of_the_example(api):
    await install_crds(api)
    [text] = re.findall(r"<<EOF\n(.*?)EOF", MANUAL, re.DOTALL)
    printed = {
        crd["spec"]["names"]["kind"] for crd in yaml.safe_load_all(run_moorage("crds").stdout)
    }
    for manifest in yaml.safe_load_all(text):
        assert manifest["kind"] in printed | {"Job"}
        path = (await api.kind(manifest["kind"])).path("default")
        await api.request("POST", path, manifest, params={"fieldValidation": "Strict"})
