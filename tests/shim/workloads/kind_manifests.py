"""A job of each kind that an operator runs. Every one has a first pod and two workers."""

from moorage_shim.workloads.kinds import JOB_KINDS
from tests.support import pod_spec
from tests.support.crds import schemaless

TEMPLATE = {"spec": pod_spec()}
RAY_CLUSTER = {
    "headGroupSpec": {"template": TEMPLATE},
    "workerGroupSpecs": [{"groupName": "Crew", "replicas": 2, "template": TEMPLATE}],
}
TRAINING = {
    "PyTorchJob": ("pytorch", "Master"),
    "TFJob": ("tf", "PS"),
    "XGBoostJob": ("xgb", "Master"),
    "PaddleJob": ("paddle", "Master"),
    "JAXJob": ("jax", "Master"),
    "MPIJob": ("mpi", "Launcher"),
}
SPECS = {
    "RayCluster": RAY_CLUSTER,
    "RayJob": {
        "shutdownAfterJobFinishes": True,
        "submissionMode": "HTTPMode",
        "rayClusterSpec": RAY_CLUSTER,
    },
    "TrainJob": {"runtimeRef": {"name": "plain"}, "trainer": {"numNodes": 2}},
    "SparkApplication": {"type": "Scala", "driver": {}, "executor": {"instances": 2}},
} | {
    kind: {
        f"{prefix}ReplicaSpecs": {
            "Worker": {"replicas": 2, "template": TEMPLATE},
            first: {"template": TEMPLATE},
        }
    }
    for kind, (prefix, first) in TRAINING.items()
}
KINDS = {kind.KIND: kind for kind in JOB_KINDS if kind.KIND in SPECS}
DEFINITIONS = [
    *(schemaless(kind.API.api_version, name) for name, kind in KINDS.items()),
    schemaless("trainer.kubeflow.org/v1alpha1", "TrainingRuntime"),
    schemaless("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", "Cluster"),
]


def stage(name, step=None, **pod):
    labels = {"trainer.kubeflow.org/trainjob-ancestor-step": step} if step else {}
    container = {"name": "node", "resources": {"requests": {"cpu": "1", "memory": "1Gi"}}}
    template = {"spec": {"containers": [container]} | pod}
    return {
        "name": name,
        "template": {"metadata": {"labels": labels}, "spec": {"template": template}},
    }


def runtime(*stages, **policy):
    stages = stages or (stage("data", "dataset-initializer"), stage("node", "trainer"))
    return {
        "apiVersion": "trainer.kubeflow.org/v1alpha1",
        "kind": "ClusterTrainingRuntime",
        "metadata": {"name": "plain"},
        "spec": {"mlPolicy": policy, "template": {"spec": {"replicatedJobs": list(stages)}}},
    }


def manifest_of(kind, name="a", namespace="default", queue="q", **spec):
    """Other keywords replace fields of the spec."""
    labels = {"kueue.x-k8s.io/queue-name": queue} if queue else {}
    return {
        "apiVersion": KINDS[kind].API.api_version,
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "spec": SPECS[kind] | spec,
    }
