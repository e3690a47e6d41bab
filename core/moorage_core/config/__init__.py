"""The queue file, parsed once into frozen values."""

from moorage_core.config.errors import ConfigError
from moorage_core.config.settings import QueueSettings, inherit, settings_of
from moorage_core.config.values import (
    RECOVERY_QUEUE,
    Acl,
    Config,
    Filter,
    Limit,
    PartitionConfig,
    PlacementRule,
    QueueConfig,
    Template,
)

__all__ = [
    "RECOVERY_QUEUE",
    "Acl",
    "Config",
    "ConfigError",
    "Filter",
    "Limit",
    "PartitionConfig",
    "PlacementRule",
    "QueueConfig",
    "QueueSettings",
    "Template",
    "inherit",
    "settings_of",
]
