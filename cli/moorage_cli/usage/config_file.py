"""The queues in force, as one file for `moorage simulate --config`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import yaml

from moorage_api.document import decode
from moorage_api.files import read_bytes
from moorage_core.config.source import CONFIG_MAP
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import NotFoundError
from moorage_shim.kube.watch import pages
from moorage_shim.workloads import config as admission
from moorage_shim.workloads.api import names

Manifest = dict[str, Any]

_KINDS = {
    "Topology": names.TOPOLOGIES,
    "ResourceFlavor": names.FLAVORS,
    "Cohort": names.COHORTS,
    "ClusterQueue": names.CLUSTER_QUEUES,
    "LocalQueue": names.LOCAL_QUEUES,
}


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, "|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


async def kueue_objects(client: KubeClient) -> list[Manifest]:
    found = []
    for kind, api in _KINDS.items():
        with suppress(NotFoundError):  # its CRD is not installed
            async for page in pages(client, api.path(), {}):
                found += [_bare(kind, msgspec.json.decode(item)) for item in page.items or ()]
    return found


def configuration(path: Path) -> list[Manifest]:
    admission.load(path)  # for its errors
    node = admission.find(decode(read_bytes(path)))
    fields = {key: each.plain() for key, each in node.mapping().items()} if node else {}
    return [fields | {"kind": "Configuration"}]


def text_of(queue_file: str, others: list[Manifest]) -> str:
    # YAML would quote a text that has a line with a space at its end, and make it hard to edit.
    lines = "".join(f"{line.rstrip()}\n" for line in queue_file.splitlines())
    holder = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": CONFIG_MAP}}
    documents = [holder | {"data": {"queues.yaml": lines}}, *others]
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _bare(kind: str, item: Manifest) -> Manifest:
    """A replay has no controller to pass an admission check."""
    meta, spec = item["metadata"], item.get("spec", {})
    kept = {key: meta[key] for key in ("name", "namespace") if key in meta}
    for key in ("labels", "annotations"):
        own = {k: v for k, v in meta.get(key, {}).items() if k.startswith("moorage.io/")}
        kept |= {key: own} if own else {}
    spec = {key: value for key, value in spec.items() if not key.startswith("admissionChecks")}
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": kept, "spec": spec}
