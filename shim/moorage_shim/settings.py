"""What the shim is told on its command line."""

from dataclasses import dataclass
from pathlib import Path

from moorage_api.address import DEFAULT_CORE_ADDRESS, Address
from moorage_api.tls import TlsFiles
from moorage_shim.kube.objects import Pod
from moorage_shim.translate.gangs import MAX_TIMEOUT_SECONDS


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    core: str = DEFAULT_CORE_ADDRESS
    tls: TlsFiles | None = None
    cluster: str = "kubernetes"
    partition: str = "default"
    kubeconfig: Path | None = None
    scheduler_names: frozenset[str] = frozenset({"moorage"})
    #: Empty means all of them.
    namespaces: frozenset[str] = frozenset()
    own_namespace: str = ""
    config_map: str = "yunikorn-configs"
    #: Names the ConfigMaps of the usage record. Empty keeps none.
    usage_record: str = "moorage-usage"
    admission_config: Path | None = None
    per_term_default: bool = False
    max_gang_timeout: float = MAX_TIMEOUT_SECONDS
    max_stand_ins: int = 2000
    shadow: bool = False
    leader_elect: bool = False
    lease_name: str = "moorage"
    lease_seconds: int = 15
    pod_name: str = ""
    #: Empty means `own_namespace`.
    pod_namespace: str = ""
    http: Address | None = None

    def serves(self, namespace: str) -> bool:
        return not self.namespaces or namespace in self.namespaces

    def schedules(self, pod: Pod) -> bool:
        """Whether placing this pod is, or was, Moorage's job."""
        named = pod.spec.scheduler_name in self.scheduler_names
        return named and self.serves(pod.metadata.namespace)
