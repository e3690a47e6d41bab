"""What `--admission-config` sets. The defaults are Kueue's; times are in seconds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from moorage_api.v1.devices_pb2 import DeviceClassMapping
from moorage_api.v1.workloads_pb2 import AdmissionFairSharing, PreemptionStrategy
from moorage_shim.workloads.api.selector import Requirement, Selector

#: For the shim's own deadlines, where the file sets none.
EVICTION_DEADLINE = 300.0


@dataclass(frozen=True, slots=True)
class Readiness:
    """Kueue's `waitForPodsReady`."""

    timeout: float = 1800
    #: 0: a job that was ready once is never evicted for losing readiness.
    recovery_timeout: float = 1800
    block_admission: bool = False
    backoff_base: int = 60
    backoff_max: int = 3600
    backoff_limit: int | None = None
    #: Whether a Workload that timed out queues by its creation time, not its eviction time.
    keeps_place: bool = False

    def backoff(self, timeouts: int) -> int:
        return min(self.backoff_base << min(timeouts - 1, 32), self.backoff_max)


class Framework(Protocol):
    @property
    def KIND(self) -> str: ...


def all_but_system(own_namespace: str = "kueue-system") -> Selector:
    skipped = Requirement("kubernetes.io/metadata.name", "NotIn", ("kube-system", own_namespace))
    return Selector(match_expressions=(skipped,))


@dataclass(frozen=True, slots=True)
class Settings:
    readiness: Readiness | None = Readiness()
    manage_unlabelled_jobs: bool = False
    job_namespaces: Selector = field(default_factory=all_but_system)
    #: In lower case. Empty: every kind that is built in.
    job_kinds: frozenset[str] = frozenset()
    labels_to_copy: tuple[str, ...] = ()
    excluded_resource_prefixes: tuple[str, ...] = ()
    device_class_mappings: tuple[DeviceClassMapping, ...] = ()
    hold_timeout: float = 900
    #: 0 leaves the core to the queue file's `victimdeadline`.
    eviction_deadline: float = 0
    #: Empty: cohorts are not shared fairly.
    fair_strategies: tuple[PreemptionStrategy.ValueType, ...] = ()
    admission_fair_sharing: AdmissionFairSharing | None = None
    #: The file's settings that Moorage does not honour.
    unsupported: tuple[str, ...] = ()

    def selects(self, namespace_labels: Mapping[str, str] | None) -> bool:
        """Whether jobs queue in such a namespace. None stands for one that has not been seen."""
        return namespace_labels is not None and self.job_namespaces.matches(namespace_labels)

    def queues(self, kind: Framework) -> bool:
        return not self.job_kinds or kind.KIND.lower() in self.job_kinds
