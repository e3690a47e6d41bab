"""Every reader of files either names the fault, or gives values that the engine can run on."""

import itertools
import json
import math
from pathlib import Path

import pytest
import yaml

from moorage_api.duration import MAX_SECONDS, duration_or_seconds
from moorage_api.errors import MoorageError
from moorage_api.quantity import MAX_AMOUNT, parse_quantity
from moorage_cli.look.manifests import read_questions
from moorage_cli.simulate import configs, figures, session, snapshot_file, trace
from moorage_cli.simulate.trace import GPU, TraceNode, TracePod
from moorage_core.config import parse_config
from moorage_core.server.http.yunikorn.config import config_yaml
from moorage_shim.workloads import config as admission_config
from tests.support import fuzz

MOST = 400

QUEUE_FILE = """
partitions:
  - name: default
    nodesortpolicy: {type: fair, resourceweights: {vcore: 1}}
    preemption: {enabled: true, maxevictionsperminute: 9, victimdeadline: 5m}
    placementrules: [{name: provided, filter: {users: ["^s"]}, parent: {name: fixed, value: root}}]
    queues:
      - name: a
        maxapplications: 9
        submitacl: ann lab
        resources: {guaranteed: {cpu: 1}, max: {cpu: 9, memory: 1Gi}}
        limits: [{users: [simulator], maxapplications: 2, maxresources: {cpu: 8}}]
        properties:
          {priority.offset: 0, preemption.delay: 1s, quota.preemption.delay: 1s,
           moorage.io/min-runtime: 1, moorage.io/max-runtime: 99}
      - {name: b, resources: {guaranteed: {cpu: 3}}, properties: {preemption.delay: 1s}}
      - {name: c, parent: true, childtemplate: {maxapplications: 1, resources: {max: {cpu: 1}}}}
"""
KUEUE = """
kind: List
items:
  - apiVersion: kueue.x-k8s.io/v1beta2
    kind: ResourceFlavor
    metadata: {name: f}
    spec: {nodeLabels: {nvidia.com/gpu.product: T4}, tolerations: [{key: k, operator: Exists}]}
  - apiVersion: kueue.x-k8s.io/v1beta2
    kind: ClusterQueue
    metadata: {name: a, annotations: {moorage.io/max-runtime: 1h}}
    spec:
      cohortName: c
      admissionScope: {admissionMode: NoAdmissionFairSharing}
      preemption: {borrowWithinCohort: {policy: LowerPriority, maxPriorityThreshold: 1}}
      resourceGroups:
        - coveredResources: [cpu]
          flavors: [{name: f, resources: [{name: cpu, nominalQuota: 4, borrowingLimit: 1}]}]
  - {apiVersion: kueue.x-k8s.io/v1beta1, kind: Cohort, metadata: {name: c}, spec: {parentName: d}}
"""
CONFIGURATION = """
kind: Configuration
waitForPodsReady:
  {timeout: 5m, requeuingStrategy: {backoffLimitCount: 3, backoffBaseSeconds: 9,
    backoffMaxSeconds: 9}}
managedJobsNamespaceSelector: {matchExpressions: [{key: k, operator: In, values: [v]}]}
integrations: {frameworks: [batch/job]}
moorage: {holdTimeout: 1m, evictionDeadline: 5}
"""
TEMPLATE = """
metadata:
  labels: {app: a}
  annotations:
    moorage.io/max-runtime: 1h
    yunikorn.apache.org/task-groups: '[{"name": "g", "minMember": 2, "minResource": {"cpu": 1}}]'
spec:
  priority: 1
  activeDeadlineSeconds: 9
  tolerations: [{key: k, operator: Exists}]
  topologySpreadConstraints: [{maxSkew: 1, topologyKey: z, whenUnsatisfiable: DoNotSchedule}]
  containers: [{resources: {requests: {cpu: 1}}, ports: [{hostPort: 80}]}]
"""
MANIFESTS = """
- {kind: Pod, <<: *template}
- kind: JobSet
  metadata: {labels: {kueue.x-k8s.io/queue-name: q, kueue.x-k8s.io/max-exec-time-seconds: "9"}}
  spec:
    replicatedJobs:
      - name: r
        replicas: 2
        template: {spec: {parallelism: 2, template: {spec: {containers: [{}]}}}}
- kind: Job
  spec: {parallelism: 2, activeDeadlineSeconds: 9, template: {spec: {containers: [{}]}}}
- kind: SparkApplication
  spec: {driver: {memory: 1g, template: {spec: {containers: [{}]}}}, executor: {instances: 2}}
- kind: RayCluster
  spec: {gcsFaultToleranceOptions: {}, headGroupSpec: {template: {spec: {containers: [{}]}}}}
- kind: Workload
  spec:
    {queueName: q, priority: 1, maximumExecutionTimeSeconds: 9,
     podSets: [{name: s, count: 2, template: {spec: {containers: [{}]}}}]}
"""
NODES_CSV = "sn,cpu_milli,memory_mib,gpu,model\nn,4000,64,1,T4\n"
PODS_CSV = (
    "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time,"
    "scheduled_time,group,queue,max_runtime\np,3000,1,1,0,T4,0,9,1,g,a,9\nq,3000,1,0,0,,1,9,,,a,5\n"
)
NODES = [TraceNode("n", {"cpu": 4000, GPU: 1}, "T4")]
PODS = [
    TracePod("stays", (("cpu", 2000),), (), 0, 60, queue="a"),
    TracePod("borrows", (("cpu", 2000),), (), 0, 60, queue="a"),
    TracePod("reclaims", (("cpu", 2000),), (), 1, 60, queue="b"),
]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        data = content if isinstance(content, bytes) else content.encode(errors="surrogatepass")
        (tmp_path / "file").write_bytes(data)
        return tmp_path / "file"

    return save


def versions(document):
    """Every number in every place, and a sample of other damage."""
    return itertools.chain(
        fuzz.replaced(document, fuzz.NUMBERS, 2 * MOST),
        fuzz.replaced(document, most=MOST),
        fuzz.damaged(yaml.safe_dump(document), MOST // 2),
    )


def replay(inputs, queues=None):
    result = figures.summarise(session.simulate(inputs, queues, None))
    json.dumps([result.seconds, result.utilisation, result.usage_by_instance_type], allow_nan=False)
    return result


def count_accepted(parse, cases):
    return len(list(fuzz.accepted(parse, cases, MoorageError)))


def test_queue_files():
    seen = set()

    def run(text):
        try:
            config = parse_config(text)
        except MoorageError as error:
            assert error.__cause__ is None, "the reader itself failed"
            raise
        if (shown := config_yaml(config) + repr(config.partitions)) not in seen:
            seen.add(shown)
            replay(session.Inputs(NODES, PODS), config)

    assert replay(session.Inputs(NODES, PODS), parse_config(QUEUE_FILE)).preemptions == 1
    assert count_accepted(run, versions(yaml.safe_load(QUEUE_FILE)))


def test_kueues_objects(saved):
    def run(text):
        return replay(session.Inputs(NODES, PODS), configs.load(saved(text)))

    assert run(KUEUE).pods_run == 3
    assert count_accepted(run, versions(yaml.safe_load(KUEUE)))


def test_kueues_configuration(saved):
    def run(text):
        settings = admission_config.load(saved(text))
        assert max(settings.hold_timeout, settings.eviction_deadline) <= MAX_SECONDS
        if ready := settings.readiness:
            assert max(ready.timeout, ready.recovery_timeout, ready.backoff(99)) <= MAX_SECONDS

    run(CONFIGURATION)
    assert count_accepted(run, versions(yaml.safe_load(CONFIGURATION)))


def manifests():
    anchored = "- &template\n" + "".join(f"  {line}\n" for line in TEMPLATE.splitlines())
    return yaml.safe_load(anchored + MANIFESTS)[1:]


@pytest.mark.parametrize("manifest", manifests(), ids=lambda each: each["kind"])
def test_manifests(saved, manifest):
    def run(text):
        for question in read_questions(saved(text), "team"):
            assert math.isfinite(question.request.application.max_runtime)

    run(json.dumps(manifest))
    assert count_accepted(run, versions(manifest))


@pytest.mark.parametrize(
    "value", ["!!bool maybe", "!!timestamp x", "!!int ''", "!!set {a}", ".inf"]
)
def test_a_manifest_with_an_odd_yaml_type(saved, value):
    with pytest.raises(MoorageError):
        read_questions(saved(f"kind: Pod\nspec: {{containers: [{{}}], priority: {value}}}"), "team")


def test_snapshots(saved):
    snapshot = json.loads((Path(__file__).parent / "simulate/snapshot-v1.json").read_text())
    pod_sets = [{"name": "main", "count": 1, "requests": {"cpu": 1}}]
    workload = {"cluster_queue": "q", "active": True, "pod_sets": pod_sets, "max_runtime": 9}
    snapshot["commands"] += [
        {"workload": {"put_cluster_queue": {"name": "q", "default_max_runtime": 9}}},
        {
            "workload": {
                "application": "w",
                "put_workload": workload | {"queue_time": 9, "revision": 1},
            }
        },
    ]

    def run(text):
        return replay(session.Inputs([], [], snapshot_file.load(saved(text)), 60))

    assert run(json.dumps(snapshot)).pods_run == 2
    cases = [*fuzz.replaced(snapshot, most=MOST), *fuzz.damaged(json.dumps(snapshot), MOST // 4)]
    assert count_accepted(run, cases)


@pytest.mark.parametrize("table", [NODES_CSV, PODS_CSV], ids=["nodes", "pods"])
def test_traces(saved, table):
    def run(text):
        nodes = trace.read_nodes(saved(text if table is NODES_CSV else NODES_CSV))
        pods = trace.read_pods(saved(text if table is PODS_CSV else PODS_CSV))
        return replay(session.Inputs(nodes, pods))

    header, first, *rest = table.splitlines()
    cells = first.split(",")
    cases = [
        "\n".join([header, ",".join([*cells[:at], value, *cells[at + 1 :]]), *rest])
        for at in range(len(cells))
        for value in (*fuzz.NUMBERS, *fuzz.WORDS, "1e15", "x" * 140_000)
    ]
    assert run(table).pods_run == 2
    assert count_accepted(run, [*cases, *fuzz.damaged(table, MOST // 4)])


def test_quantities_and_durations():
    numbers = [*fuzz.NUMBERS, *fuzz.WORDS]
    texts = [number + unit for number in numbers for unit in ("", "m", "Ei", "e9", "h", "h1ns")]
    amounts = list(fuzz.accepted(lambda text: parse_quantity("cpu", text), texts, MoorageError))
    assert (min(amounts), max(amounts) <= MAX_AMOUNT) == (0, True)
    seconds = list(fuzz.accepted(duration_or_seconds, texts, ValueError))
    assert (min(seconds), max(seconds)) == (0, MAX_SECONDS)
