"""What kubectl shows of the custom resources."""

import subprocess
import sys
from pathlib import Path

from moorage_shim.workloads.crds import definitions

BY_KIND = {crd["spec"]["names"]["kind"]: crd["spec"] for crd in definitions()}


def test_each_kind_has_a_description_and_a_column_of_its_own():
    for kind, spec in BY_KIND.items():
        for version in spec["versions"]:
            assert version["schema"]["openAPIV3Schema"].get("description"), kind
            assert len(version["additionalPrinterColumns"]) > 1, kind
    assert "wl" in BY_KIND["Workload"]["names"]["shortNames"]


def test_each_field_that_users_write_has_a_description():
    for kind, spec in BY_KIND.items():
        fields = spec["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
        for name, field in fields.get("spec", {}).get("properties", {}).items():
            assert field.get("description"), (kind, name)


def test_the_command_is_a_kubectl_plugin_too():
    plugin = Path(sys.executable).with_name("kubectl-moorage")
    done = subprocess.run([plugin, "explain", "--help"], capture_output=True, text=True)
    assert "kubectl moorage explain" in done.stdout
