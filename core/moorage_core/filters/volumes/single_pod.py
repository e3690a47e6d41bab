"""Rule: a ReadWriteOncePod claim is used by no other pod, on any node."""

from collections.abc import Container

from moorage_core.filters.volumes.objects import ClaimKey, Store
from moorage_core.model.constraints import Rules

REASON = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
    "already in-use by another pod"
)


def refused(store: Store, rules: Rules, in_use: Container[ClaimKey]) -> int:
    for use in rules.claims:
        if use.key in in_use and "ReadWriteOncePod" in store.claims[use.key].wants.access_modes:
            return -1
    return 0
