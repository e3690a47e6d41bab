"""Packing accelerators: a pod goes where it makes the least room useless to the pods to come.

`sizes` counts the pods that have come, `usable` says what a node's free room is worth to pods like
those, and `packing` finds the nodes that would lose least.
"""

from moorage_core.cluster.packing.packing import Packing

__all__ = ["Packing"]
