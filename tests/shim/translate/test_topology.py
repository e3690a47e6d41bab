import json

import pytest

from moorage_api.v1.topology_pb2 import TopologyRequest
from moorage_shim.kube.meta import Meta
from moorage_shim.stream.gang_topology import MembersRequests, Said
from moorage_shim.translate import topology as t
from moorage_shim.translate.gangs import TASK_GROUP_NAME, TASK_GROUPS, Gang, task_group_gang
from moorage_shim.translate.yunikorn import AnnotationError

RACK = {t.REQUIRED: "rack"}


def slicings(**sizes):
    return {t.SLICES: json.dumps([{"topology": key, "size": n} for key, n in sizes.items()])}


@pytest.mark.parametrize(
    ("notes", "wanted"),
    [
        ({t.UNCONSTRAINED: "false"}, None),
        ({t.UNCONSTRAINED: "True"}, {}),
        ({t.NARROWED: "rack"}, {"preferred": "rack"}),
        (RACK | {t.NARROWED: "host"}, {"required": "rack", "preferred": "host"}),
        (RACK | {t.GROUP_NAME: "g"}, {"required": "rack", "group": "g"}),
        ({t.SLICE_LEVEL: "host", t.SLICE_SIZE: "3"}, {"slices": [{"level": "host", "size": 3}]}),
        (slicings(a=4, b=2), {"slices": [{"level": "a", "size": 4}, {"level": "b", "size": 2}]}),
    ],
)
def test_annotations_become_a_request(notes, wanted):
    assert t.asked_by(notes, 8) == (None if wanted is None else TopologyRequest(**wanted))


@pytest.mark.parametrize(
    ("notes", "cause"),
    [
        (RACK | {t.PREFERRED: "host"}, f"together; use {t.NARROWED}"),
        (RACK | {t.UNCONSTRAINED: "true"}, "together"),
        ({t.PREFERRED: "rack", t.NARROWED: "host"}, "together"),
        ({t.REQUIRED: ""}, "not a node label"),
        ({t.PREFERRED: "a b"}, "not a node label"),
        ({t.UNCONSTRAINED: "yes"}, "not true or false"),
        ({t.SLICE_SIZE: "2"}, "given together"),
        ({t.SLICE_LEVEL: "host", t.SLICE_SIZE: "-1"}, "not a number"),
        (slicings(a=0), "at least 1"),
        (slicings(a=9), "larger than all 8"),
        (slicings(a=4, b=3), "cannot be cut"),
        (slicings(), "1 to 3"),
        (slicings(a=8, b=4, c=2, d=1), "1 to 3"),
        (slicings(a=2) | {t.SLICE_LEVEL: "a", t.SLICE_SIZE: "2"}, "together"),
        ({t.SLICES: "[" * 5000}, "cannot be read"),
        (RACK | {t.GROUP_NAME: "7"}, "not a number"),
        (RACK | {t.GROUP_NAME: "g"} | slicings(a=2), "no slices"),
        ({t.GROUP_NAME: "g"}, "needs a required or preferred"),
    ],
)
def test_a_malformed_request_names_its_cause(notes, cause):
    with pytest.raises(AnnotationError, match=cause):
        t.asked_by(notes, 8)


@pytest.mark.parametrize(
    ("labels", "annotations", "rank"),
    [
        ({}, {}, None),
        ({t.COMPLETION_INDEX: "0"}, {}, 0),
        ({t.COMPLETION_INDEX: "6"}, {}, None),
        ({t.COMPLETION_INDEX: "1", t.JOB_INDEX: "1"}, {}, 4),
        ({t.REPLICA_INDEX: "6"}, {t.INDEX_OFFSET: "1"}, 5),
        ({t.REPLICA_INDEX: "²"}, {}, None),
    ],
)
def test_a_rank_counts_through_the_jobs_of_a_pod_set(labels, annotations, rank):
    pod = Meta(labels=labels, annotations=annotations)
    assert t.rank(pod, 6, t.Request(sub_group_count=2)) == rank


def test_one_member_speaks_for_its_pod_group_and_another_may_not_contradict_it():
    requests, gang = MembersRequests(), Gang(min_members=3)

    def asked(uid, notes, live=("a", "b"), own=None):
        return requests.applied(gang, own or {}, Said(Meta(uid=uid), notes), live).topology

    assert asked("b", {}) is None
    assert asked("b", {}, own=RACK) == asked("a", RACK) == asked("b", {})
    with pytest.raises(AnnotationError, match="differ"):
        asked("b", {t.REQUIRED: "block"})
    assert asked("b", {t.REQUIRED: "block"}, live=["b"]).required == "block"
    assert asked("b", {}) is None


def test_a_task_group_asks_in_its_definition_or_through_a_member():
    groups = [
        {"name": "a", "minMember": 2, "minResource": {}, "annotations": RACK},
        {"name": "b", "minMember": 2, "minResource": {}},
    ]
    member = Meta(annotations={TASK_GROUPS: json.dumps(groups), TASK_GROUP_NAME: "b"})
    said = Said(member, {t.PREFERRED: "block"})
    gang = MembersRequests().applied(task_group_gang(member), {}, said, ())
    sent = [each.topology for each in gang.message("team", [1, 2]).pod_sets]
    assert sent == [TopologyRequest(required="rack"), TopologyRequest(preferred="block")]
