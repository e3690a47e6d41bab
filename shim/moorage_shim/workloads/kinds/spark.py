"""Apache's Spark operator makes its own Workloads, so Moorage only has to recognise the pods."""

from moorage_shim.kube.meta import Meta
from moorage_shim.workloads.kinds.base import Claim

ROLE_LABEL = "spark-role"
# With their group, since Kubeflow has a SparkApplication too.
NAME_LABELS = {
    "SparkCluster.spark.apache.org": "spark.operator/spark-cluster-name",
    "SparkApplication.spark.apache.org": "spark.operator/spark-app-name",
}


def claims_of(meta: Meta) -> list[tuple[str, Claim]]:
    """By owner kind. The operator puts the same name label on its pods and on its Workload."""
    return [
        (kind, Claim(meta.labels[label], meta.labels.get(ROLE_LABEL, "")))
        for kind, label in NAME_LABELS.items()
        if label in meta.labels
    ]
