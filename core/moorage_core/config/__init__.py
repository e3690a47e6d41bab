"""The queue file, parsed once into frozen values."""

from moorage_api.errors import ConfigError
from moorage_core.config.parse import default_config, load_config, parse_config
from moorage_core.config.settings import QueueSettings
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
    "load_config",
    "parse_config",
]
