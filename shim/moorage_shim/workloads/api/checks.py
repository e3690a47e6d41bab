"""AdmissionChecks, and the objects of the one check controller that is built in."""

from msgspec import field

from moorage_shim.kube.meta import Fields, Object
from moorage_shim.workloads.api.conditions import Conditions
from moorage_shim.workloads.api.names import GROUP

PROVISIONING_CONTROLLER = f"{GROUP}/provisioning-request"
MULTIKUEUE_CONTROLLER = f"{GROUP}/multikueue"


class Parameters(Fields):
    api_group: str = ""
    kind: str = ""
    name: str = ""


class AdmissionCheckSpec(Fields):
    controller_name: str = ""
    parameters: Parameters = field(default_factory=Parameters)


class AdmissionCheck(Object):
    spec: AdmissionCheckSpec = field(default_factory=AdmissionCheckSpec)
    status: Conditions = field(default_factory=Conditions)


class RetryStrategy(Fields):
    backoff_limit_count: int = 3
    backoff_base_seconds: int = 60
    backoff_max_seconds: int = 1800

    def delay(self, attempt: int) -> int:
        """After this attempt, counted from 1, has failed."""
        return min(self.backoff_base_seconds << min(attempt - 1, 31), self.backoff_max_seconds)


class SelectorFromDetail(Fields):
    key: str
    value_from_provisioning_class_detail: str


class UpdatesFromDetails(Fields):
    node_selector: tuple[SelectorFromDetail, ...] = ()


class ProvisioningConfigSpec(Fields):
    provisioning_class_name: str = ""
    parameters: dict[str, str] = field(default_factory=dict)
    managed_resources: tuple[str, ...] = ()
    retry_strategy: RetryStrategy = field(default_factory=RetryStrategy)
    pod_set_updates: UpdatesFromDetails = field(default_factory=UpdatesFromDetails)
    pod_set_merge_policy: str = ""


class ProvisioningConfig(Object):
    spec: ProvisioningConfigSpec = field(default_factory=ProvisioningConfigSpec)


class ProvisioningRequestSpec(Fields):
    provisioning_class_name: str = ""
    parameters: dict[str, str] = field(default_factory=dict)


class ProvisioningRequestStatus(Conditions):
    provisioning_class_details: dict[str, str] = field(default_factory=dict)


class ProvisioningRequest(Object):
    spec: ProvisioningRequestSpec = field(default_factory=ProvisioningRequestSpec)
    status: ProvisioningRequestStatus = field(default_factory=ProvisioningRequestStatus)
