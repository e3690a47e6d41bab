"""The queue file, parsed once into frozen values."""

from moorage_api.errors import ConfigError
from moorage_core.config.parse import default_config, load_config, parse_config
from moorage_core.config.settings import QueueSettings, inherit, inherit_dynamic, settings_of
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
    "default_config",
    "inherit",
    "inherit_dynamic",
    "load_config",
    "parse_config",
    "settings_of",
]
