"""The queue file in force, and its placement rules."""

from typing import Any

import yaml

from moorage_api.quantity import format_resources
from moorage_core.config import Config, Limit, PartitionConfig, PlacementRule, QueueConfig, Template
from moorage_core.server.http.yunikorn.fields import Fields, if_set, renamed

_USER_MAPS = {"Properties", "Guaranteed", "Max", "MaxResources", "ResourceWeights"}


def config_fields(config: Config) -> Fields:
    partitions = [_partition(partition) for partition in config.partitions]
    return {"Partitions": partitions, **if_set(Checksum=config.checksum.upper())}


def config_yaml(config: Config) -> str:
    """The same under the queue file's own keys, so that it can be loaded again."""
    return yaml.safe_dump(_lower_keys(config_fields(config)), sort_keys=False)


def rule_fields(rule: PlacementRule) -> Fields:
    """A rule as the `placementrules` route shows it."""
    parameters = {"create": str(rule.create).lower()}
    if rule.name == "tag":
        parameters["tagName"] = rule.value
    if rule.name == "fixed":
        qualified = rule.value.partition(".")[0] == "root"
        parameters |= {"queue": rule.value, "qualified": str(qualified).lower()}
    who = if_set(userList=rule.filter.users, groupList=rule.filter.groups)
    return if_set(
        name=rule.name,
        parameters=parameters,
        filter=who and {"type": "allow" if rule.filter.allow else "deny", **who},
        parentRule=rule.parent and rule_fields(rule.parent),
    )


def _lower_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key.lower(): dict(item) if key in _USER_MAPS else _lower_keys(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_lower_keys(item) for item in value]
    return value


def _partition(partition: PartitionConfig) -> Fields:
    return if_set(
        Name=partition.name,
        Queues=[_queue(partition.root)],
        PlacementRules=[_rule(rule) for rule in partition.placement_rules],
        Preemption={"Enabled": partition.preemption_enabled},
        NodeSortPolicy={
            "Type": partition.node_sort or "",
            "ResourceWeights": renamed(partition.node_weights),
        },
    )


def _queue(queue: QueueConfig) -> Fields:
    return if_set(
        Name=queue.name,
        Parent=queue.parent,
        **_inheritable(queue),
        AdminACL=queue.admin_acl.text,
        SubmitACL=queue.submit_acl.text,
        ChildTemplate=queue.template and _inheritable(queue.template),
        Queues=[_queue(child) for child in queue.children],
        Limits=[_limit(limit) for limit in queue.limits],
    )


def _inheritable(source: QueueConfig | Template) -> Fields:
    return if_set(
        Resources=if_set(Guaranteed=_quantities(source.guaranteed), Max=_quantities(source.max)),
        MaxApplications=source.max_applications,
        Properties=source.properties,
    )


def _limit(limit: Limit) -> Fields:
    return {"Limit": limit.description} | if_set(
        Users=limit.users,
        Groups=limit.groups,
        MaxResources=_quantities(limit.max_resources),
        MaxApplications=limit.max_applications,
    )


def _rule(rule: PlacementRule) -> Fields:
    who = if_set(Users=rule.filter.users, Groups=rule.filter.groups)
    return if_set(
        Name=rule.name,
        Create=rule.create,
        Filter=(who or not rule.filter.allow)
        and {"Type": "allow" if rule.filter.allow else "deny", **who},
        Parent=rule.parent and _rule(rule.parent),
        Value=rule.value,
    )


def _quantities(amounts: dict[str, float]) -> dict[str, str]:
    return renamed(format_resources(amounts))
