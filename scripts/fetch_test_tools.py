"""Fetch the programs that the tests run, with progress, so that no test waits for a download."""

import shutil
import sys

from moorage_api.errors import MoorageError
from moorage_cli.cluster.binaries import binary

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


def main() -> None:
    try:
        for name in ("kube-apiserver", "helm", "prometheus"):
            binary(name)
    except MoorageError as error:
        sys.exit(str(error))
    if not any(map(shutil.which, BROWSERS)):
        print("Chromium is not installed, so the web page's tests are skipped.", file=sys.stderr)


if __name__ == "__main__":
    main()
