"""Jobs are found, and shown, by the names that people know."""

import pytest

from moorage_core.engine import commands as cmd
from moorage_core.model import Labels
from tests.core.query.reading import ReadOwner


@pytest.fixture(scope="module")
def rig():
    rig = ReadOwner()
    rig.machine("n1", 100)
    rig.queue("lab.vision", 1, cohort="all")
    rig.queue("other", 0)
    queued = {"queue": "lab.vision"}
    rig.start("job-resnet-1a2b3", owner_kind="Job", owner_name="resnet", **queued)
    for pod in ("serve-5d9-aaaaa", "serve-5d9-bbbbb"):
        part = {"part_of_kind": "Deployment", "part_of_name": "serve"}
        rig.start(f"pod-{pod}", owner_kind="Pod", owner_name=pod, **part, **queued)
    for kind, name, pod in [
        ("Job", "train", "train-x7k2p"),
        ("Deployment", "train", "train-6f8-q9z4m"),
        ("CronJob", "nightly", "nightly-2839-h5t6v"),
        ("Job", "done", "done-m4n5b"),
    ]:
        app = f"{kind.lower()}/team/{name}"
        rig.send(cmd.AddApplication(app, "root.q", "bob", kind=kind, name=f"team/{name}"))
        job = {"batch.kubernetes.io/job-name": pod[:-6]} if "Job" in kind else {}
        rig.ask(f"uid-{pod}", app, name=pod, labels=Labels.of("team", job))
    rig.ask("uid-held", "", name="gated-r2d2c", labels=Labels.of("team", {}), blocked="a gate")
    rig.settle()
    rig.send(cmd.RemoveApplication("job/team/done"))
    return rig


JOB, DEPLOYMENT = "Job team/train", "Deployment team/train"


@pytest.mark.parametrize(
    ("text", "owners"),
    [
        ("train", [DEPLOYMENT, JOB]),
        (" \tTeam/Train\u00a0", [DEPLOYMENT, JOB]),
        ("job/train", [JOB]),
        ("job / train", [JOB]),
        ("jobs.batch/train", [JOB]),
        ("job/team/train", [JOB]),
        ("deploy/train", [DEPLOYMENT]),
        ("bob deployment", [DEPLOYMENT]),
        ("train-x7k2p", [JOB]),
        ("pod/train-x7k2p", [JOB]),
        ("team/train-6f8-q9z4m", [DEPLOYMENT]),
        ("job/nightly-2839", ["CronJob team/nightly"]),
        ("done-m4n5b", ["Job team/done"]),
        ("job/resnet", ["Job ns/resnet"]),
        ("job-resnet-1a2b3", ["Job ns/resnet"]),
        ("deployment.apps/serve", ["Deployment ns/serve"] * 2),
        ("pod/serve-5d9-bbbbb", ["Deployment ns/serve"]),
        ("job/gated", ["Pod team/gated-r2d2c"]),
        ("other/train", []),
        ("deployment/resnet", []),
    ],
)
def test_a_search_finds(rig, text, owners):
    assert sorted(f"{app.owner_kind} {app.owner}" for app in rig.listed(search=text)) == owners


def test_a_cluster_queue_is_shown_and_selected_by_its_own_name(rig):
    found = rig.listed(queue="lab.vision")
    assert [app.queue_name for app in found] == ["lab.vision"] * 3
    assert found == rig.listed(queue=found[0].queue) == rig.listed(queue=" all ")
    assert rig.explain("lab.vision").queue == found[0].queue


def test_explain_takes_stray_spaces_and_a_queued_deployments_name(rig):
    assert rig.explain(" job / train ").application == "job/team/train"
    answer = rig.explain("deployment/serve")
    assert (answer.owner, answer.state) == ("ns/serve", "Waiting")
