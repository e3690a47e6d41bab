"""Admits whole Workloads on quota and on room, by Kueue's rules. Start at `front`."""

from moorage_core.engine.admission.front import Admission

__all__ = ["Admission"]
