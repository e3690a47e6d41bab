"""What has happened to the cluster since the layers above last looked. They empty these."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from moorage_core.model import Account, Ask, Node


@dataclass(slots=True)
class Changes:
    """The dictionaries are sets that keep their order. A rolled-back change is in none."""

    grown: dict[Node, None] = field(default_factory=dict)
    """Nodes that may now take what they refused before."""
    raised: dict[Node, None] = field(default_factory=dict)
    """Those of them whose allocatable room, labels or taints changed."""
    sources: dict[Hashable, None] = field(default_factory=dict)
    """The sources of blockers that may have been lifted."""
    accounts: dict[Account, None] = field(default_factory=dict)  # those whose usage changed
    started: list[Ask] = field(default_factory=list)
    """Pods that were bound, if their application may have to follow, or they have a limit."""
    queues: bool = False  # limits, settings or the shape of the tree changed
    devices: bool = False  # what pods' devices count as may have changed
    version: int = 0  # counts the pods and nodes that came, went or changed
