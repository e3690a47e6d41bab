"""What end-to-end tests share, beside the fixtures in conftest.py."""

from moorage_cli.cluster.api import ApiError
from moorage_cli.cluster.objects import GPU, condition, job, namespace, node, pod, pod_spec
from tests.support.commands import run_moorage
from tests.support.waiting import bound, eventually, never, unschedulable

__all__ = [
    "GPU",
    "ApiError",
    "bound",
    "condition",
    "eventually",
    "job",
    "namespace",
    "never",
    "node",
    "pod",
    "pod_spec",
    "run_moorage",
    "unschedulable",
]
