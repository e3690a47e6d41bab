import json

import pytest

from moorage_api.errors import MoorageError
from moorage_shim.kube.meta import Meta
from moorage_shim.translate.gangs import POLICY, TASK_GROUPS, task_group_gang

WORKERS = {"name": "workers", "minMember": 4, "minResource": {"cpu": "500m", "gpu": 1}}


def gang(groups, policy=""):
    text = groups if isinstance(groups, str) else json.dumps(groups)
    return task_group_gang(Meta(namespace="ns", annotations={TASK_GROUPS: text, POLICY: policy}))


def test_a_task_group_becomes_a_pod_set_under_its_own_placement_rules():
    [pod_set] = gang([{**WORKERS, "nodeSelector": {"disk": "ssd"}, "labels": {"a": "b"}}]).pod_sets
    shape = pod_set.shape.message(1)
    assert (pod_set.name, pod_set.members, pod_set.labels) == ("workers", 4, {"a": "b"})
    assert shape.requests == {"cpu": 500, "gpu": 1, "pods": 1}
    assert [(each.key, each.value) for each in shape.constraints.node_selector] == [("disk", "ssd")]


def test_field_names_are_read_in_any_letter_case():
    assert gang([{key.upper(): value for key, value in WORKERS.items()}]) == gang([WORKERS])


@pytest.mark.parametrize(
    ("policy", "timeout", "soft"),
    [
        ("", 900, True),
        ("placeholderTimeoutInSeconds=60 gangSchedulingStyle=Hard", 60, False),
        ("placeholderTimeoutInSeconds=-1 gangSchedulingStyle=firm stray", 900, True),
    ],
)
def test_the_policy_falls_back_on_yunikorns_defaults(policy, timeout, soft):
    found = gang([WORKERS], policy)
    assert (found.timeout, found.soft) == (timeout, soft)


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        ("[{", "truncated"),
        (WORKERS, "array"),
        ([{**WORKERS, "minMember": 0}], "minMember"),
        ([{**WORKERS, "minMember": 10**9}], "100000"),
        ([{"name": "workers", "minMember": 1}], "minResource"),
        ([{**WORKERS, "minResource": {"cpu": "-1"}}], "negative"),
        ([{**WORKERS, "topologySpreadConstraints": [{"maxSkew": 2**40}]}], "range"),
        ([WORKERS, WORKERS], "twice"),
    ],
)
def test_a_bad_definition_names_the_annotation_and_the_cause(groups, cause):
    with pytest.raises(MoorageError, match=f"task-groups cannot be used.*{cause}"):
        gang(groups)
