import msgspec

from moorage_shim.kube.objects import Pod
from moorage_shim.translate import shapes
from moorage_shim.translate.manifest import manifest_messages
from moorage_shim.translate.shapes import ShapeCompiler
from tests.support import pod

SPREAD = {
    "topologyKey": "zone",
    "maxSkew": 1,
    "whenUnsatisfiable": "DoNotSchedule",
    "labelSelector": {},
    "matchLabelKeys": ["version"],
}
NEAR = {
    "podAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": "zone", "labelSelector": {}}
        ]
    }
}


def decoded(name, labels=None, annotations=None, **spec):
    manifest = pod(name, labels=labels or {}, annotations=annotations or {}, **spec)
    return msgspec.json.decode(msgspec.json.encode(manifest), type=Pod)


def test_pods_of_one_job_are_compiled_once_despite_their_own_labels_and_token_volumes(monkeypatch):
    calls = []
    compile_rules = shapes.pod_constraints
    monkeypatch.setattr(
        shapes, "pod_constraints", lambda *a, **k: calls.append(a) or compile_rules(*a, **k)
    )
    compiler = ShapeCompiler()
    pods = [
        decoded(
            f"p{i}",
            {"index": str(i), "version": "1"},
            volumes=[{"name": f"kube-api-access-{i:05}", "projected": {}}],
            topologySpreadConstraints=[SPREAD],
        )
        for i in range(50)
    ]
    assert len({compiler.shape(each) for each in pods}) == len(calls) == 1


def test_the_cache_never_confuses_pods_whose_rules_differ():
    ephemeral = [{"name": "scratch", "ephemeral": {}}]
    ports = [{"name": "main", "ports": [{"containerPort": 80}]}]
    pods = [
        decoded("a", {"version": "1"}, topologySpreadConstraints=[SPREAD]),
        decoded("a", {"version": "2"}, topologySpreadConstraints=[SPREAD]),
        decoded("a", affinity=NEAR),
        decoded("a", affinity=NEAR, namespace="other"),
        decoded("a", None, {"moorage.io/affinity-match": "per-term"}, affinity=NEAR),
        decoded("a", volumes=ephemeral),
        decoded("b", volumes=ephemeral),
        decoded("a", containers=ports),
        decoded("a", containers=ports, hostNetwork=True),
    ]
    compiler = ShapeCompiler()
    cached = [compiler.shape(each) for each in pods]
    assert cached == [ShapeCompiler().shape(each) for each in pods]
    assert len(set(cached)) == len(pods)


def test_each_pod_in_a_row_has_its_own_cost():
    def asking(cpu):
        return [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]

    pods = [
        decoded("a", containers=asking("1")),
        decoded("b", containers=asking("2")),
        decoded("c", containers=asking("2"), overhead={"cpu": "1"}),
        decoded("d", containers=asking("2"), overhead={"cpu": "1"}, initContainers=asking("4")),
    ]
    compiler = ShapeCompiler()
    assert [dict(compiler.shape(each).requests)["cpu"] for each in pods] == [1000, 2000, 3000, 5000]


def test_equal_pods_share_their_containers():
    assert decoded("a").spec.containers is decoded("b").spec.containers
    assert decoded("a").spec.containers != decoded("b", cpu=2).spec.containers


def test_a_cluster_may_default_to_per_term_affinity():
    near = decoded("a", affinity=NEAR)
    assert ShapeCompiler(per_term_default=True).shape(near).message(1).constraints.per_term
    assert not ShapeCompiler().shape(near).message(1).constraints.per_term


def test_a_manifest_gives_the_messages_that_its_pod_would():
    manifest = pod("p", labels={"queue": "root.a"}, annotations={}, activeDeadlineSeconds=60)
    application, shape, ask = manifest_messages(manifest)
    assert (application.queue, application.tags["namespace"]) == ("root.a", "default")
    assert (application.user, application.groups) == ("nobody", ["nobody"])
    assert shape.requests["cpu"] == 1000
    assert (ask.application, ask.shape, ask.max_runtime) == (application.id, shape.id, 60)
