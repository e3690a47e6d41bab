import json

import msgspec
import pytest

from moorage_api.errors import MoorageError
from moorage_api.v1.scheduler_pb2 import Ask
from moorage_shim.kube.meta import Meta, Object, OwnerReference
from moorage_shim.kube.objects import Pod, PodSpec
from moorage_shim.translate import yunikorn
from moorage_shim.translate.pods import (
    MAX_RUNTIME,
    MOVABLE,
    application_key,
    bind_time,
    max_runtime,
    movable,
)
from moorage_shim.translate.yunikorn import ALLOW_PREEMPTION, APP_ID, DOMAIN, QUEUE, USER_INFO


def pod(labels=(), annotations=(), **spec):
    meta = Meta("p", "ns", "uid", labels=dict(labels), annotations=dict(annotations))
    return Pod(meta, PodSpec(scheduler_name="yunikorn", **spec))


@pytest.mark.parametrize(
    ("labels", "annotations", "name"),
    [
        ({APP_ID: "1", "applicationId": "3"}, {APP_ID: "2"}, "1"),
        ({"applicationId": "3"}, {APP_ID: "2"}, "2"),
        ({"applicationId": "3", "spark-app-selector": "4"}, {}, "3"),
        ({"spark-app-selector": "4", APP_ID: ""}, {}, "4"),
        ({"applicationId": "ns-uniqueautogen"}, {}, "ns-uid"),
        ({"app": "web"}, {}, "yunikorn-ns-autogen"),
    ],
)
def test_the_application_id_is_found_in_yunikorns_order(labels, annotations, name):
    assert application_key(pod(labels, annotations)).name == name


def test_the_queue_is_found_in_yunikorns_order():
    assert yunikorn.queue_name(pod({QUEUE: "1", "queue": "3"}, {QUEUE: "2"}).metadata) == "1"
    assert yunikorn.queue_name(pod({"queue": "3"}, {QUEUE: "2"}).metadata) == "2"
    assert yunikorn.queue_name(pod({"queue": "3"}).metadata) == "3"


def test_pods_with_no_application_never_borrow_each_others_queue_or_user():
    mia = {USER_INFO: '{"user": "mia"}'}
    pods = [pod(), pod({"queue": "a"}), pod({"queue": "b"}), pod({"queue": "a"}, mia)]
    assert len({application_key(each) for each in pods}) == 4
    assert application_key(pod({"queue": "a"}, mia)) == application_key(pods[3])


@pytest.mark.parametrize("text", ["", "mia", "{}", '{"user": 3}', "[]"])
def test_a_user_annotation_that_cannot_be_read_names_nobody(text):
    assert yunikorn.user_and_groups(pod((), {USER_INFO: text}).metadata) == ("nobody", ())


@pytest.mark.parametrize(
    ("own", "of_class", "allowed"),
    [("", "", True), ("", "false", False), ("true", "false", True), ("false", "true", False)],
)
def test_a_pods_allow_preemption_overrides_its_priority_class(own, of_class, allowed):
    priority_class = Object(Meta(annotations={ALLOW_PREEMPTION: of_class}))
    assert yunikorn.allows_preemption(pod((), {ALLOW_PREEMPTION: own}), priority_class) is allowed


def tags(**annotations):
    notes = {DOMAIN + key.replace("_", "."): value for key, value in annotations.items()}
    return yunikorn.namespace_tags(Meta("ns", annotations=notes))


def test_namespace_annotations_become_the_interfaces_tags():
    found, problems = tags(
        namespace_quota='{"cpu": "1.5"}',
        namespace_max_cpu="9",
        namespace_guaranteed='{"memory": "1Ki"}',
        namespace_maxApps="3",
        parentqueue="root.teams",
    )
    assert json.loads(found.pop("namespace.resourcequota")) == {
        "resources": {"vcore": {"value": 1500}}
    }
    assert "1024" in found.pop("namespace.resourceguaranteed")
    assert found == {
        "namespace": "ns",
        "namespace.resourcemaxapps": "3",
        "namespace.parentqueue": "root.teams",
    }
    assert not problems
    assert "9000" in tags(namespace_max_cpu="9")[0]["namespace.resourcequota"]


def test_a_bad_namespace_annotation_is_named_and_left_out():
    found, problems = tags(
        namespace_quota="cpu: 1", namespace_guaranteed='{"cpu": "-1"}', namespace_maxApps="-1"
    )
    assert found == {"namespace": "ns"}
    assert [each.split()[0].rpartition(".")[2] for each in problems] == [
        "quota",
        "guaranteed",
        "maxApps",
    ]


@pytest.mark.parametrize(
    ("deadline", "text", "seconds"),
    [(0, "1h", 3600), (60, "1h", 60), (600, " 90 ", 90), (5, "0", 5)],
)
def test_the_tightest_run_time_limit_counts(deadline, text, seconds):
    assert max_runtime(pod((), {MAX_RUNTIME: text}, active_deadline_seconds=deadline)) == seconds


def test_a_bad_run_time_limit_stops_only_a_pod_that_has_not_started():
    with pytest.raises(MoorageError, match="'soon'"):
        max_runtime(pod((), {MAX_RUNTIME: "soon"}))
    assert max_runtime(pod((), {MAX_RUNTIME: "soon"}, node_name="a")) == 0


def test_the_bind_time_survives_in_the_pods_condition():
    scheduled = {"type": "PodScheduled", "status": "True"}
    stored = {
        "metadata": {"creationTimestamp": "1970-01-01T00:00:10Z"},
        "status": {"conditions": [{**scheduled, "lastTransitionTime": "1970-01-01T00:01:00Z"}]},
    }
    assert bind_time(msgspec.convert(stored, Pod)) == 60
    assert bind_time(msgspec.convert({**stored, "status": {}}, Pod)) == 10


@pytest.mark.parametrize(
    ("text", "has_controller", "answer"),
    [
        (None, True, Ask.MOVABLE_UNSPECIFIED),
        ("true", True, Ask.MOVABLE_YES),
        ("false", True, Ask.MOVABLE_NO),
        ("perhaps", True, Ask.MOVABLE_NO),
        (None, False, Ask.MOVABLE_NO),
        ("true", False, Ask.MOVABLE_NO),
    ],
)
def test_only_a_pod_that_would_be_made_again_is_movable(text, has_controller, answer):
    running = pod(annotations={MOVABLE: text} if text else {})
    running.metadata.owner_references = (OwnerReference(controller=has_controller),)
    assert movable(running, running=True) == answer


def test_a_waiting_pod_is_told_of_a_bad_mark():
    with pytest.raises(yunikorn.AnnotationError, match="movable is 'perhaps'"):
        movable(pod(annotations={MOVABLE: "perhaps"}))
