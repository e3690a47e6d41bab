"""A ClusterQueue's budget of GPU-hours."""

import re

from moorage_shim.kube.meta import Meta

BUDGET = "moorage.io/budget-gpu-hours"
PERIOD, WHEN_SPENT = "moorage.io/budget-period", "moorage.io/budget-spent"
#: The first of each is the default.
BUDGET_OPTIONS = {
    PERIOD: ("month", "day", "week", "quarter", "year"),
    WHEN_SPENT: ("wait", "idle"),
}


def budget(meta: Meta) -> float | None:
    """None if it has none, or that cannot be read."""
    text = meta.annotations.get(BUDGET, "").strip()
    return float(text) if re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,12})?", text) else None
