"""Render the chart's defaults into deploy/moorage.yaml, for `kubectl apply`."""

import subprocess
from pathlib import Path

from moorage_cli.cluster.binaries import binary

DEPLOY = Path(__file__).resolve().parent.parent / "deploy"
MANIFEST = DEPLOY / "moorage.yaml"
HEADER = """\
# Rendered from deploy/chart by `make manifest`. Change the chart, not this file.
apiVersion: v1
kind: Namespace
metadata:
  name: moorage
"""


def render() -> str:
    command = [str(binary("helm")), "template", "moorage", str(DEPLOY / "chart"), "-n", "moorage"]
    return HEADER + subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


if __name__ == "__main__":
    MANIFEST.write_text(render(), "utf-8")
