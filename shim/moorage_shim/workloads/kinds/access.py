"""What a kind needs of the API server. `make manifest` turns it into the chart's rules."""

from collections.abc import Iterable
from typing import NamedTuple

from moorage_shim.kube.meta import Kind
from moorage_shim.workloads.api.workload import Json


class Access(NamedTuple):
    """One collection, which Moorage lists and watches."""

    api: Kind
    #: What else it does with the objects, and with their status. A shadow does neither.
    verbs: tuple[str, ...] = ()
    status_verbs: tuple[str, ...] = ()
    #: Users put the queue label on these: the webhook sees them, and they own Workloads.
    queued: bool = False


def chart_rules(needs: Iterable[Access]) -> dict[str, list[Json]]:
    rules: dict[str, list[Json]] = {"read": [], "write": [], "own": [], "webhook": []}
    for api, verbs, status_verbs, queued in dict.fromkeys(needs):
        group, _, version = api.api_version.rpartition("/")
        for section, suffix, granted in (
            ("read", "", ("list", "watch")),
            ("write", "", verbs),
            ("write", "/status", status_verbs),
            ("own", "/finalizers", ("update",) if queued else ()),
        ):
            if granted:
                resources = [api.plural + suffix]
                rules[section].append(
                    {"apiGroups": [group], "resources": resources, "verbs": list(granted)}
                )
        if queued:
            matched = {"apiGroups": [group], "apiVersions": [version], "resources": [api.plural]}
            rules["webhook"].append(matched | {"operations": ["CREATE", "UPDATE"]})
    return rules
