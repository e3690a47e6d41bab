"""Whether a pod fits a node, resources apart: kube-scheduler's rules, one to a file."""

from moorage_core.filters.filter import Filter, Reason
from moorage_core.filters.filters import Filters

__all__ = ["Filter", "Filters", "Reason"]
