"""Whether a pod fits a node, resources apart: kube-scheduler's rules, one to a file."""

from moorage_core.fit.facade import Fit
from moorage_core.fit.rules import Rules

__all__ = ["Fit", "Rules"]
