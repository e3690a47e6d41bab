"""Write the chart's rules for the kinds of job, then render its defaults for `kubectl apply`."""

import subprocess
from pathlib import Path

import yaml

from moorage_cli.cluster.binaries import binary
from moorage_shim.workloads import kinds
from moorage_shim.workloads.kinds.access import chart_rules

DEPLOY = Path(__file__).resolve().parent.parent / "deploy"
MANIFEST = DEPLOY / "moorage.yaml"
KIND_RULES = DEPLOY / "chart/kinds.yaml"
HEADER = """\
# Rendered from deploy/chart by `make manifest`. Change the chart, not this file.
apiVersion: v1
kind: Namespace
metadata:
  name: moorage
"""


def kind_rules() -> str:
    header = "# Written by `make manifest` from shim/moorage_shim/workloads/kinds.\n"
    rules = chart_rules(kinds.access())
    return header + yaml.safe_dump(rules, default_flow_style=None, sort_keys=False)


def render() -> str:
    command = [str(binary("helm")), "template", "moorage", str(DEPLOY / "chart"), "-n", "moorage"]
    return HEADER + subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


if __name__ == "__main__":
    KIND_RULES.write_text(kind_rules(), "utf-8")
    MANIFEST.write_text(render(), "utf-8")
