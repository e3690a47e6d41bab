"""What only the shim can measure. The core exports the rest."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

REGISTRY = CollectorRegistry()

BIND_SECONDS = Histogram(
    "moorage_bind_seconds",
    "Time from the core's decision until the API server accepted the binding.",
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120, 600),
    registry=REGISTRY,
)
BIND_FAILURES = Counter(
    "moorage_bind_failures", "Bindings that were given back to the core.", registry=REGISTRY
)
LEADER = Gauge("moorage_shim_leader", "1 while this shim may write.", registry=REGISTRY)
CONNECTED = Gauge(
    "moorage_shim_connected", "1 while the core holds this shim's snapshot.", registry=REGISTRY
)
SHADOW_REPORTS = Counter(
    "moorage_shadow_reports",
    "What a shadow would have done, and how the live scheduler's bindings compared.",
    ["report"],
    registry=REGISTRY,
)
RECORD_FAILURES = Counter(
    "moorage_usage_record_failures",
    "Times that the usage record could not be read or written.",
    registry=REGISTRY,
)
