"""Preemption: one search, with a rule for who may be a victim from each reason to evict.

`watches` says when to look, `rights` whether a pod may, and `rules` whom it may evict. `search`
and `choice` find the cheapest victims in a `trial`, and `preemptor` acts on the plan.
"""

from moorage_core.engine.preemption.preemptor import Preemption
from moorage_core.engine.preemption.search import Plan

__all__ = ["Plan", "Preemption"]
