"""Reads Kueue's Configuration: the bare file, its ConfigMap, or the values of Kueue's chart."""

from pathlib import Path

import structlog

from moorage_api.document import Node, decode, documents, nearest, shown
from moorage_api.duration import duration_or_seconds
from moorage_api.errors import ConfigError
from moorage_api.files import read_bytes
from moorage_api.v1 import workloads_pb2 as pb
from moorage_api.v1.devices_pb2 import DeviceClassMapping, DeviceCostSource
from moorage_shim.workloads.api.selector import Requirement, Selector
from moorage_shim.workloads.kinds import JOB_KINDS, POD_KINDS
from moorage_shim.workloads.settings import Readiness, Settings, all_but_system

V1BETA1, V1BETA2 = "config.kueue.x-k8s.io/v1beta1", "config.kueue.x-k8s.io/v1beta2"
CONFIG_MAP_KEY = "controller_manager_config.yaml"

_HONOURED = (
    *("apiVersion", "kind", "namespace", "waitForPodsReady", "integrations", "resources"),
    *("manageJobsWithoutQueueName", "managedJobsNamespaceSelector", "featureGates", "moorage"),
    *("fairSharing", "admissionFairSharing"),
)
# These set up Kueue's own process and say nothing about jobs.
_OF_THE_PROCESS = (
    *("metadata", "health", "metrics", "webhook", "leaderElection", "controller", "tls"),
    *("clientConnection", "internalCertManagement", "pprofBindAddress"),
)
_UNSUPPORTED = (
    *("multiKueue", "objectRetentionPolicies"),
    *("visibilityServer", "queueVisibility"),
)
_DISABLE_READINESS = "DisableWaitForPodsReady"
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
STRATEGIES = {
    "LessThanOrEqualToFinalShare": pb.PREEMPTION_STRATEGY_LESS_THAN_OR_EQUAL_TO_FINAL_SHARE,
    "LessThanInitialShare": pb.PREEMPTION_STRATEGY_LESS_THAN_INITIAL_SHARE,
}
_SAMPLING_SECONDS, _LEAST_SAMPLING_SECONDS = 300, 0.1

log = structlog.get_logger()


def load(path: Path | None) -> Settings:
    """The defaults if there is no file. Each unsupported setting is logged as a warning."""
    if path is None:
        return Settings()
    try:
        settings = parse(read_bytes(path))
    except ConfigError as error:
        raise ConfigError(error.cause, error.line, str(path)) from None
    for name in settings.unsupported:
        log.warning("setting is not supported and has no effect", file=str(path), setting=name)
    return settings


def parse(content: bytes) -> Settings:
    if root := find(decode(content)):
        return settings_of(root)
    raise ConfigError(f"found neither a Kueue Configuration nor a ConfigMap with {CONFIG_MAP_KEY}")


def settings_of(root: Node) -> Settings:
    root.with_keys(*_HONOURED, *_OF_THE_PROCESS, *_UNSUPPORTED)
    version = _choice(root["apiVersion"], V1BETA2, V1BETA1)
    own = root["moorage"].with_keys("holdTimeout", "evictionDeadline")
    integrations = root["integrations"].with_keys(
        "frameworks", "externalFrameworks", "labelKeysToCopy", "podOptions"
    )
    resources = root["resources"].with_keys(
        "excludeResourcePrefixes", "transformations", "deviceClassMappings", "quotaCheckStrategy"
    )
    readiness = _readiness(root["waitForPodsReady"], old=version == V1BETA1)
    return Settings(
        readiness=None if root["featureGates"][_DISABLE_READINESS].flag() else readiness,
        manage_unlabelled_jobs=root["manageJobsWithoutQueueName"].flag(),
        job_namespaces=_selector(root["managedJobsNamespaceSelector"])
        or all_but_system(root["namespace"].text() or "kueue-system"),
        job_kinds=frozenset(_framework_kind(name) for name in _texts(integrations["frameworks"])),
        labels_to_copy=_texts(integrations["labelKeysToCopy"]),
        excluded_resource_prefixes=_texts(resources["excludeResourcePrefixes"]),
        device_class_mappings=_mappings(resources["deviceClassMappings"]),
        hold_timeout=_seconds(own["holdTimeout"], Settings().hold_timeout),
        eviction_deadline=_seconds(own["evictionDeadline"], 0),
        fair_strategies=_strategies(root["fairSharing"], old=version == V1BETA1),
        admission_fair_sharing=_past_usage(root["admissionFairSharing"]),
        unsupported=_unsupported(root),
    )


def find(text: str) -> Node | None:
    found = list(documents(text))
    for document in (one for each in found for one in each["items"].entries() or [each]):
        kind = document["kind"].text()
        inner = document["managerConfig"]["controllerManagerConfigYaml"]
        if kind == "ConfigMap":
            inner = document["data"][CONFIG_MAP_KEY]
        if inner.text():
            literal = inner.style == "|"
            inside = documents(decode(inner.text()), inner.line + literal, pinned=not literal)
            return next(inside, Node(inner.line))
        if kind == "Configuration" or (not kind and len(found) == 1):
            return document
    return None


def _readiness(node: Node, *, old: bool) -> Readiness | None:
    """v1beta1 has it off unless enabled, and then with other defaults."""
    node.with_keys("enable", "timeout", "recoveryTimeout", "blockAdmission", "requeuingStrategy")
    strategy = node["requeuingStrategy"].with_keys(
        "timestamp", "backoffLimitCount", "backoffBaseSeconds", "backoffMaxSeconds"
    )
    default = Readiness()
    timeout = _seconds(node["timeout"], 0) or (300 if old else default.timeout)
    limit = strategy["backoffLimitCount"]
    readiness = Readiness(
        timeout=timeout,
        recovery_timeout=_seconds(node["recoveryTimeout"], timeout),
        block_admission=node["blockAdmission"].flag(old),
        backoff_base=strategy["backoffBaseSeconds"].count(default.backoff_base),
        backoff_max=min(strategy["backoffMaxSeconds"].count(default.backoff_max), 2**31),
        backoff_limit=None if limit.value is None else limit.count(),
        keeps_place=_choice(strategy["timestamp"], "Eviction", "Creation") == "Creation",
    )
    return readiness if node["enable"].flag(not old) else None


def _strategies(node: Node, *, old: bool) -> tuple[pb.PreemptionStrategy.ValueType, ...]:
    """v1beta1 has it off unless enabled."""
    listed = node.with_keys("enable", "preemptionStrategies")["preemptionStrategies"]
    names = [_choice(entry, *STRATEGIES) for entry in listed.entries()] or list(STRATEGIES)
    if names[1:] and names != list(STRATEGIES):
        raise listed.error(
            f"{listed.key} must be one of, or in this order, {', '.join(STRATEGIES)}"
        )
    enabled = node.value is not None and node["enable"].flag(not old)
    return tuple(STRATEGIES[name] for name in names if enabled)


def _past_usage(node: Node) -> pb.AdmissionFairSharing | None:
    node.with_keys("usageHalfLifeTime", "usageSamplingInterval", "resourceWeights")
    interval = _seconds(node["usageSamplingInterval"], 0) or _SAMPLING_SECONDS
    settings = pb.AdmissionFairSharing(
        half_life=_seconds(node["usageHalfLifeTime"], 0),
        sampling_interval=max(interval, _LEAST_SAMPLING_SECONDS),
        resource_weights={k: v.number(1) for k, v in node["resourceWeights"].mapping().items()},
    )
    return None if node.value is None else settings


def _mappings(node: Node) -> tuple[DeviceClassMapping, ...]:
    mappings, mapped = [], set[str]()
    for entry in node.entries():
        entry.with_keys("name", "deviceClassNames", "sources")
        name, classes = entry["name"].text(), _texts(entry["deviceClassNames"])
        if not (name and classes):
            raise entry.error("a device class mapping needs a name and deviceClassNames")
        if twice := mapped.intersection(classes):
            raise entry.error(f"the device class {shown(min(twice))} is mapped twice")
        mapped.update(classes)
        sources = map(_source, entry["sources"].entries())
        mappings.append(DeviceClassMapping(name=name, classes=classes, sources=sources))
    return tuple(mappings)


def _source(node: Node) -> DeviceCostSource:
    kinds = list(node.with_keys("counter", "capacity").mapping())
    if len(kinds) != 1 or not node[kinds[0]]["name"].text():
        raise node.error("a source needs either a counter or a capacity, with its name")
    given = node[kinds[0]].with_keys("name", "driver", "deviceSelector")
    selector = given["deviceSelector"].with_keys("cel")["cel"].with_keys("expression")
    source = DeviceCostSource(driver=given["driver"].text(), selector=selector["expression"].text())
    setattr(source, kinds[0], given["name"].text())
    return source


def _selector(node: Node) -> Selector | None:
    if node.with_keys("matchLabels", "matchExpressions").value is None:
        return None
    terms = [
        term.with_keys("key", "operator", "values") for term in node["matchExpressions"].entries()
    ]
    return Selector(
        {key: value.text() for key, value in node["matchLabels"].mapping().items()},
        tuple(
            Requirement(
                term["key"].text(), _choice(term["operator"], *_OPERATORS), _texts(term["values"])
            )
            for term in terms
        ),
    )


def _unsupported(root: Node) -> tuple[str, ...]:
    names = [name for name in _UNSUPPORTED if root[name].value is not None]
    for section, keys in (
        ("resources", ("transformations", "quotaCheckStrategy")),
        ("integrations", ("podOptions",)),
    ):
        names += [f"{section}.{key}" for key in keys if root[section][key].value]
    gates = root["featureGates"].mapping()
    names += [f"featureGates.{gate}" for gate in gates if gate != _DISABLE_READINESS]
    built_in = {kind.KIND.lower() for kind in (*JOB_KINDS, *POD_KINDS)}
    frameworks = _texts(root["integrations"]["frameworks"])
    if others := [name for name in frameworks if _framework_kind(name) not in built_in]:
        names.append(f"integrations.frameworks: {', '.join(others)}")
    return tuple(names)


def _framework_kind(name: str) -> str:
    return name.rpartition("/")[2].lower()


def _texts(node: Node) -> tuple[str, ...]:
    return tuple(entry.text() for entry in node.entries())


def _choice(node: Node, default: str, *others: str) -> str:
    word, choices = node.text() or default, (default, *others)
    if word not in choices:
        raise node.error(f"{node.key} cannot be {shown(word)}; {nearest(word, choices)}")
    return word


def _seconds(node: Node, default: float) -> float:
    try:
        return default if node.value is None else duration_or_seconds(node.text().strip())
    except ValueError as error:
        raise node.error(f"{node.key} cannot be {shown(node.text())}; {error}") from None
