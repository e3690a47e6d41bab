"""Rule: no pod on the node names the same disk in its own spec, unless both may share it."""

from collections.abc import Hashable, Iterator

from moorage_core.filters.exclusive import Exclusive
from moorage_core.model.constraints import Rules


class Disks(Exclusive):
    reason = "node(s) had no available disk"

    def holds(self, rules: Rules) -> Iterator[Hashable]:
        for disk in rules.disks:
            if disk.id:
                yield "disk in use", disk.id
                if not disk.shared:
                    yield "disk in sole use", disk.id

    def obstacles(self, rules: Rules) -> Iterator[Hashable]:
        for disk in rules.disks:
            if disk.id:
                yield "disk in sole use" if disk.shared else "disk in use", disk.id
