import json

import pytest
import yaml

from moorage_api.errors import MoorageError
from moorage_cli.look.cluster_names import resolve
from moorage_cli.look.manifests import read_questions
from tests.e2e.shim.helpers import pod_group

SPEC = {"containers": [{"name": "main", "resources": {"requests": {"cpu": "500m"}}}]}
POD = {"kind": "Pod", "metadata": {"name": "p", "creationTimestamp": None}, "spec": SPEC}
QUEUED = {"name": "j", "labels": {"kueue.x-k8s.io/queue-name": "lq"}}
JOB_SPEC = {"parallelism": 3, "activeDeadlineSeconds": 60, "template": {"spec": SPEC}}


@pytest.fixture
def read(tmp_path):
    def read(content):
        text = content if isinstance(content, str | bytes) else yaml.safe_dump(content)
        (tmp_path / "job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_questions(tmp_path / "job.yaml", "team")

    return read


def pod_sets(question):
    return [(s.name, s.count, s.shape.requests["cpu"]) for s in question.request.pod_sets]


def test_a_plain_job_is_no_gang_and_a_queued_one_is(read):
    (plain,) = read({"kind": "Job", "spec": JOB_SPEC})
    (queued,) = read({"kind": "Job", "metadata": QUEUED, "spec": JOB_SPEC})
    assert pod_sets(plain) == pod_sets(queued) == [("main", 3, 500)]
    assert (plain.request.gang, queued.request.gang) == (False, True)
    assert (queued.local_queue, queued.request.application.max_runtime) == ("lq", 60)
    assert plain.request.application.tags["namespace"] == "team"


def test_a_job_set_and_a_workload_give_their_pod_sets(read):
    replicated = [{"name": "workers", "replicas": 2, "template": {"spec": JOB_SPEC}}]
    (job_set,) = read(
        {"kind": "JobSet", "metadata": QUEUED, "spec": {"replicatedJobs": replicated}}
    )
    sets = [{"name": "workers", "count": 6, "template": {"spec": SPEC}}]
    spec = {"queueName": "lq", "priority": 7, "podSets": sets}
    (workload,) = read({"kind": "Workload", "spec": spec})
    assert pod_sets(job_set) == pod_sets(workload) == [("workers", 6, 500)]
    assert workload.request.priority == 7


def test_task_groups_stand_for_the_whole_gang(read):
    groups = json.dumps([{"name": "w", "minMember": 4, "minResource": {"cpu": 2}}])
    (question,) = read(
        POD | {"metadata": {"annotations": {"yunikorn.apache.org/task-groups": groups}}}
    )
    assert (pod_sets(question), question.request.gang) == ([("w", 4, 2000)], True)


def test_a_file_reads_the_same_however_it_was_saved(read):
    text = yaml.safe_dump(POD)
    for saved in (
        "\ufeff" + text.replace("\n", "\r\n"),
        text.encode("utf-16"),
        json.dumps(POD),
        f"---\nkind: ConfigMap\n---\n{text}---\n",
        {"kind": "List", "items": [POD]},
    ):
        assert read(saved) == read(text)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no Pod, Workload or job"),
        ("kind: Pod\nspec:\n\tx: 1", "job.yaml:3: not valid YAML"),
        ("kind: job", "its kind is 'job'"),
        ("kind: Pod\nspec: {}", "has no containers"),
        ("kind: Job\nspec: {parallelism: many}", r"spec\.parallelism"),
        ("kind: Job\nspec: {parallelism: -1, template: {spec: {containers: [{}]}}}", "-1"),
        ("kind: Pod\nspec: {containers: [{resources: {limits: {cpu: lots}}}]}", "lots"),
        ("#" * (5 << 20), "larger than 4 MiB"),
    ],
    ids=range(8),
)
def test_a_mistake_names_the_file_and_the_cause(read, content, cause):
    with pytest.raises(MoorageError, match=cause) as refusal:
        read(content)
    assert "job.yaml" in str(refusal.value)


async def test_without_a_kubeconfig_assumptions_are_stated(read):
    (question,) = read({"kind": "Job", "metadata": QUEUED, "spec": JOB_SPEC})
    await resolve(question, None)
    assert question.request.cluster_queue == "lq"
    assert "ClusterQueue of the same name" in question.notes[0]
    assert any("LimitRange" in note for note in question.notes)


@pytest.mark.parametrize(("minimum", "gang", "pods"), [(1, False, 3), (2, True, 2), (3, True, 3)])
async def test_a_pod_group_in_the_file_gives_the_gang_its_size(read, minimum, gang, pods):
    template = {"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}, "spec": SPEC}
    job = {"kind": "Job", "spec": JOB_SPEC | {"template": template}}
    (question,) = read(yaml.safe_dump_all([pod_group("other", 9), job, pod_group("g", minimum)]))
    await resolve(question, None)
    assert (question.request.gang, pod_sets(question)) == (gang, [("main", pods, 500)])


async def test_a_topology_is_asked_about_wherever_its_annotation_is(read):
    notes = {"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}}
    member = {"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}, "spec": SPEC}
    grouped = {"kind": "Job", "spec": JOB_SPEC | {"template": member}}
    group = pod_group("g", 3)
    pod_set = {"count": 3, "template": {"spec": SPEC}, "topologyRequest": {"required": "rack"}}
    for objects in (
        [{"kind": "Job", "metadata": QUEUED | notes, "spec": JOB_SPEC}],
        [{"kind": "Workload", "spec": {"queueName": "lq", "podSets": [pod_set]}}],
        [grouped | {"metadata": notes}, group],
        [grouped, group | {"metadata": {"name": "g"} | notes}],
    ):
        (question,) = read(yaml.safe_dump_all(objects))
        await resolve(question, None)
        assert [pods.topology.required for pods in question.request.pod_sets] == ["rack"]
    notes["annotations"]["kueue.x-k8s.io/podset-slice-size"] = "2"
    with pytest.raises(MoorageError, match="must be given together"):
        read({"kind": "Job", "metadata": QUEUED | notes, "spec": JOB_SPEC})


@pytest.mark.parametrize(
    ("kind", "metadata", "expected"),
    [
        ("Deployment", QUEUED, ("lq", 1)),
        ("StatefulSet", QUEUED, ("lq", 3)),
        ("Deployment", {}, ("", 3)),
    ],
)
def test_serving_kinds_are_asked_about_as_they_are_queued(read, kind, metadata, expected):
    spec = {"replicas": 3, "template": {"spec": SPEC}}
    (question,) = read({"kind": kind, "metadata": metadata, "spec": spec})
    assert (question.local_queue, question.request.pod_sets[0].count) == expected


def test_a_pods_queue_label_and_its_group_count(read):
    labels = QUEUED["labels"] | {"kueue.x-k8s.io/pod-group-name": "g"}
    total = {"kueue.x-k8s.io/pod-group-total-count": "4"}
    (question,) = read(POD | {"metadata": {"labels": labels, "annotations": total}})
    assert (question.local_queue, pod_sets(question)) == ("lq", [("pod", 4, 500)])


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"deviceClassName": "gpu"}, "team/t needs `exactly`"),
        ({"exactly": {"count": "2"}}, "Expected `int`"),
    ],
)
def test_a_mistaken_claim_template_is_refused_with_its_file(read, request_, cause):
    spec = {"spec": {"devices": {"requests": [request_]}}}
    template = {"kind": "ResourceClaimTemplate", "metadata": {"name": "t"}, "spec": spec}
    with pytest.raises(MoorageError, match=rf"job\.yaml.*{cause}"):
        read(yaml.safe_dump_all([template, POD]))
