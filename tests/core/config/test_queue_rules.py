"""What a queue file means, and each rule that it can break."""

import pytest

from moorage_core.config import (
    Acl,
    ConfigError,
    Filter,
    Limit,
    PlacementRule,
    QueueSettings,
    Template,
    parse_config,
)
from moorage_core.config.settings import inherit, inherit_dynamic, settings_of


def partition(queues="{name: lab}", extra=""):
    return parse_config(f"partitions: [{{queues: [{queues}], {extra}}}]").partitions[0]


def queue(fields):
    return partition(f"{{name: lab, {fields}}}").root.children[0]


def refusal(queues="{name: lab}", extra=""):
    with pytest.raises(ConfigError) as caught:
        partition(queues, extra)
    return caught.value.cause


def test_root_is_added_and_names_are_lowered():
    found = partition("{name: Lab, queues: [{name: off}, {name: 007}]}, {name: shop}")
    lab, shop = found.root.children
    assert (found.name, found.root.name, found.root.parent) == ("default", "root", True)
    assert (lab.name, lab.parent, shop.parent) == ("lab", True, False)
    assert [child.name for child in lab.children] == ["off", "007"]


@pytest.mark.parametrize(
    ("written", "amounts"),
    [
        ("vcore: 3", {"cpu": 3000}),
        ("cpu: 250m", {"cpu": 250}),
        ("vcore: 0.25", {"cpu": 250}),
        ("cpu: 9, vcore: 2", {"cpu": 2000}),
        ("memory: 2e6", {"memory": 2_000_000}),
        ("memory: 1.5Gi", {"memory": 3 << 29}),
        ("memory: 1.1Ki", {"memory": 1127}),
        ("memory: ' 4  Mi '", {"memory": 4 << 20}),
        ("memory: 7Ei", {"memory": 7 << 60}),
        ("pods: 2.0, nvidia.com/gpu: 0", {"pods": 2, "nvidia.com/gpu": 0}),
    ],
)
def test_quantities_are_exact(written, amounts):
    assert queue(f"resources: {{max: {{{written}}}}}").max == amounts


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("memory: 512m", "only fractional suffix is m"),
        ("memory: 4GiB", "write 4Gi or 4G"),
        ("memory: 4gi", "write 4Gi or 4G"),
        ("nvidia.com/gpu: 0.5", "not a whole number"),
        ("vcore: 0.0001", "not a whole number of thousandths"),
        ("vcore: 1.2.3", "not a quantity"),
        ("vcore: -2", "not a quantity"),
        ("vcore: ", "not a quantity"),
        ("vcore: [2]", "must be a single value"),
        ("vcore: 10P", "overflows"),
        ("memory: 1e999", "overflows"),
    ],
)
def test_a_quantity_that_is_not_plain_is_refused(written, cause):
    assert cause in refusal(f"{{name: lab, resources: {{max: {{{written}}}}}}}")


@pytest.mark.parametrize(
    ("queues", "cause"),
    [
        ("{name: root, resources: {guaranteed: {}}}", "root takes no resources"),
        ("{name: 'two words'}", "not a queue name"),
        ("{name: x}, {name: X}", "two queues named 'x'"),
        ("{parent: true}", "needs a name"),
        ("{name: x, parent: 1}", "must be true or false"),
        ("{name: x, maxapplications: -3}", "zero or more"),
        ("{name: x, submitacl: 'a b c'}", "users, one space, then groups"),
        ("{name: x, maxapplications: 4, queues: [{name: y}]}", "from 1 to 4"),
        ("{name: x, resources: {max: {cpu: 1}, guaranteed: {vcore: 2}}}", "more than its max"),
        (
            "{name: x, resources: {max: {cpu: 1}},"
            " queues: [{name: y, queues: [{name: z, resources: {max: {cpu: 2}}}]}]}",
            "max of root.x.y.z is over that of a queue above: cpu 2 > 1",
        ),
        (
            "{name: x, resources: {guaranteed: {cpu: 1}},"
            " queues: [{name: y, queues: [{name: z, resources: {guaranteed: {cpu: 2}}}]}]}",
            "children of root.x add up to more than its guaranteed",
        ),
        (
            "{name: x, resources: {max: {cpu: 3}}, queues: [{name: y, resources: &r"
            " {guaranteed: {cpu: 2}}}, {name: z, resources: *r}]}",
            "add up to more than its max: cpu 4 > 3",
        ),
        ("{name: x, parent: true, childtemplate: {resources: {max: {cpu: many}}}}", "quantity"),
    ],
)
def test_a_tree_that_contradicts_itself_is_refused(queues, cause):
    assert cause in refusal(queues)


@pytest.mark.parametrize(
    ("text", "everyone", "users", "groups"),
    [
        ("*", True, "", ""),
        (" *", True, "", ""),
        ("mia *", True, "mia", ""),
        ("mia,raj ml,web", False, "mia raj", "ml web"),
        (" ml", False, "", "ml"),
        ("mia ", False, "mia", ""),
        ("*,mia", False, "mia", ""),
        (" ", False, "", ""),
    ],
)
def test_an_acl_is_users_then_groups(text, everyone, users, groups):
    expected = Acl(everyone, frozenset(users.split()), frozenset(groups.split()), text)
    assert queue(f"submitacl: '{text}'").submit_acl == expected


def test_a_template_that_sets_nothing_leaves_the_one_above_in_force():
    assert queue("parent: true, childtemplate: {properties: {}}").template is None
    template = queue("parent: true, childtemplate: {maxapplications: 2}").template
    assert template == Template(max_applications=2)


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ("{maxapplications: 1}", "needs users or groups"),
        ("{users: [mia]}", "needs maxresources or maxapplications"),
        ("{users: [mia], maxresources: {cpu: 0}}", "above zero"),
        ("{users: ['*', mia], maxapplications: 1}", "must be the last user"),
        ("{groups: [ml, ml], maxapplications: 1}", "in this queue already"),
        ("{groups: ['*'], maxapplications: 1}", "needs a limit for a named group"),
        ("{groups: [a@b], maxapplications: 1}", "not a group name"),
        ("{users: [mia], maxresources: {cpu: 9}}", "over the queue's max: cpu 9 > 8"),
        ("{users: [mia], maxapplications: 9}", "over the queue's maxapplications"),
    ],
)
def test_a_senseless_limit_is_refused(limits, cause):
    lab = f"{{name: lab, maxapplications: 8, resources: {{max: {{cpu: 8}}}}, limits: [{limits}]}}"
    assert cause in refusal(lab)


@pytest.mark.parametrize(
    ("above", "below", "cause"),
    [
        ("users: ['*'], maxresources: {cpu: 2}", "maxresources: {cpu: 3}", "cpu 3 > 2"),
        ("users: [mia], maxapplications: 2", "maxapplications: 3", "3 > 2"),
        ("users: [mia], maxapplications: 2", "maxresources: {cpu: 1}", "unlimited > 2"),
    ],
)
def test_a_limit_cannot_grow_down_the_tree(above, below, cause):
    low = f"{{name: low, limits: [{{users: [mia], {below}}}]}}"
    assert cause in refusal(f"{{name: mid, queues: [{low}]}}", f"limits: [{{{above}}}]")


def test_the_partitions_limits_are_those_of_root():
    limits = "limits: [{users: [mia], maxapplications: 2}]"
    assert partition(extra=limits).root.limits == (Limit(users=("mia",), max_applications=2),)
    assert partition(f"{{name: root, {limits}}}", limits) == partition("{name: root}", limits)
    assert "differ" in refusal(f"{{name: root, {limits.replace('2', '3')}}}", limits)


def test_a_filter_written_with_a_capital_still_denies():
    rules = "placementrules: [{name: User, create: on, filter: {type: Deny, users: [mia]}}]"
    expected = PlacementRule("user", True, filter=Filter(allow=False, users=("mia",)))
    assert partition(extra=rules).placement_rules == (expected,)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("name: provded", "did you mean 'provided'?"),
        ("name: tag", "needs a value"),
        ("name: fixed, value: a..b", "not a queue path"),
        ("name: fixed, value: shop", "root.shop, which does not exist"),
        ("name: fixed, value: root", "a parent"),
        ("name: fixed, value: lab.x, create: true", "lab is a leaf"),
        ("name: fixed, value: root.lab, parent: {name: user}", "can have no parent"),
        ("name: user, parent: {name: fixed, value: lab}", "needs parent: true"),
        ("name: user, filter: {users: ['a b']}", "neither a name nor"),
        ("name: user, filter: {groups: ['(?=x)']}", "neither a name nor"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(rule, cause):
    assert cause in refusal(extra=f"placementrules: [{{{rule}}}]")


def test_node_order_and_brakes_are_read():
    found = partition(
        extra="nodesortpolicy: {type: binpacking, resourceweights: {vcore: 1.5}},"
        "preemption: {enabled: no, paused: true, maxevictionsperminute: 7, victimdeadline: 1m30s}"
    )
    assert (found.node_sort, found.node_weights) == ("binpacking", {"cpu": 1.5})
    assert (found.preemption_enabled, found.evictions_paused) == (False, True)
    assert (found.max_evictions_per_minute, found.victim_deadline) == (7, 90)
    assert "zero or more" in refusal(extra="nodesortpolicy: {resourceweights: {cpu: -1}}")
    assert "paused: true" in refusal(extra="preemption: {maxevictionsperminute: 0}")


def test_fences_and_offsets_stay_where_they_are_set():
    parent = {
        "priority.policy": "fence",
        "priority.offset": "5",
        "preemption.policy": "fence",
        "preemption.delay": "1h30m",
    }
    assert settings_of(parent) == QueueSettings(
        priority_fence=True, priority_offset=5, preemption_policy="fence", preemption_delay=5400
    )
    assert settings_of(inherit(parent, {})) == QueueSettings(preemption_delay=5400)
    disabled = inherit({"preemption.policy": "Disabled"}, {})
    assert settings_of(disabled).preemption_policy == "disabled"


def test_a_created_queue_inherits_only_moorages_properties():
    parent = {"application.sort.policy": "fair", "moorage.io/min-runtime": "90"}
    assert settings_of(inherit_dynamic(parent, {"priority.offset": "2"})) == QueueSettings(
        min_runtime=90, priority_offset=2
    )


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        ("properties: {preemption.delay: 10}", "so the default is used"),
        ("properties: {preemption.delay: 0s}", "longer than zero"),
        ("properties: {priority.offset: 2147483648}", "32 bits"),
        ("properties: {preemption.polcy: fence}", "did you mean 'preemption.policy'?"),
        ("resources: {max: {cpu: 0}}", "only zeros is ignored"),
        ("submitacl: 'mia, raj'", "names groups, not users"),
        ("childtemplate: {maxapplications: 1}", "never used"),
    ],
)
def test_what_yunikorn_ignores_is_ignored_with_a_warning(fields, warning):
    config = parse_config(f"partitions:\n- queues:\n  - {{name: lab, {fields}}}", source="q.yaml")
    (lab,) = config.partitions[0].root.children
    assert (settings_of(lab.properties), lab.max, lab.template) == (QueueSettings(), {}, None)
    (text,) = config.warnings
    assert text.startswith("q.yaml:3: ") and warning in text


@pytest.mark.parametrize("below", ["", "moorage.io/budget-gpu-hours: 5"])
def test_a_period_with_no_budget_gets_a_warning(below):
    child = f"{{name: a, properties: {{{below}}}}}"
    lab = f"{{name: lab, properties: {{moorage.io/budget-period: week}}, queues: [{child}]}}"
    warnings = parse_config(f"partitions:\n- queues: [{lab}]", source="q.yaml").warnings
    assert ["has no effect without" in str(each) for each in warnings] == ([] if below else [True])
