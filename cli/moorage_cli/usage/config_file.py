"""The queues in force, as one file for `moorage simulate --config`."""

from contextlib import suppress
from typing import Any

import msgspec
import yaml

from moorage_api.v1.workloads_pb2 import AdmissionSettings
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


def configuration(settings: AdmissionSettings) -> Manifest:
    """Kueue's Configuration, with those of the core's settings that a replay reads."""
    made: Manifest = {"apiVersion": admission.V1BETA2, "kind": "Configuration"}
    if settings.fair_strategies:
        named = {number: name for name, number in admission.STRATEGIES.items()}
        made["fairSharing"] = {"preemptionStrategies": [named[n] for n in settings.fair_strategies]}
    if settings.HasField("admission_fair_sharing"):
        past = settings.admission_fair_sharing
        half_life = {"usageHalfLifeTime": f"{past.half_life:.3f}s"} if past.half_life else {}
        made["admissionFairSharing"] = half_life | {
            "usageSamplingInterval": f"{past.sampling_interval:.3f}s",
            "resourceWeights": dict(sorted(past.resource_weights.items())),
        }
    if prefixes := list(settings.excluded_resource_prefixes):
        made["resources"] = {"excludeResourcePrefixes": prefixes}
    return made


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
