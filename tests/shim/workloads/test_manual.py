"""The examples in docs/workloads.md are true."""

import re
from pathlib import Path

import yaml

from moorage_shim.workloads.config import parse
from moorage_shim.workloads.settings import EVICTION_DEADLINE, Settings
from tests.support import run_moorage
from tests.support.crds import install_crds

MANUAL = (Path(__file__).parents[3] / "docs" / "workloads.md").read_text()


def test_the_configuration_shown_is_the_default():
    [text] = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
    assert parse(text.encode()) == Settings(eviction_deadline=EVICTION_DEADLINE)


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
