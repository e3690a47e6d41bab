"""Whether a pod fits a node, resources apart: kube-scheduler's rules, one to a file."""

from moorage_core.filters.filters import Fit
from moorage_core.model.constraints import Rules

__all__ = ["Fit", "Rules"]
