"""JobSet's `exclusive-topology`: each Job has a domain that no other JobSet's pods share.

JobSet's webhook enforces it pod by pod. A Job's first pod gets an anti-affinity to every pod with
another `job-key` label, and the rest are created once it is bound, with its domain as a selector.
The holds must take room that those pods will accept.
"""

from collections.abc import MutableMapping

from moorage_api.v1 import constraints_pb2 as pb
from moorage_api.v1.topology_pb2 import Slice, TopologyRequest
from moorage_shim.translate import topology
from moorage_shim.translate.yunikorn import AnnotationError
from moorage_shim.workloads.kinds.jobset import EXCLUSIVE, NAME_LABEL, STAGE_LABEL

_JOB_KEY = "jobset.sigs.k8s.io/job-key"
_NAMESPACE_NAME = "kubernetes.io/metadata.name"


def sliced(asked: TopologyRequest | None, level: str, size: int) -> TopologyRequest:
    """Each Job of `size` pods is a slice, inside whatever else was asked."""
    topology.check_level(level)
    asked, job = asked or TopologyRequest(), Slice(level=level, size=size)
    inner = [each for each in asked.slices if each != job]
    if asked.group or any(each.level == level or size % each.size for each in inner):
        raise AnnotationError(f"{EXCLUSIVE} allows no pod set group, and only slices inside a Job")
    return TopologyRequest(
        required=asked.required, preferred=asked.preferred, slices=[job, *inner], exclusive=True
    )


def keep_apart(
    asked: TopologyRequest, namespace: str, labels: MutableMapping[str, str], rules: pb.Constraints
) -> None:
    """An exclusive pod set's holds have no `job-key`, or its own first pods would shun them."""
    terms = rules.pod_anti_affinity
    if NAME_LABEL not in labels:
        return
    if not asked.exclusive:
        if not terms:  # Its own terms may select by that label.
            labels[_JOB_KEY] = ""
        return

    def shun(*requirements: pb.Requirement) -> pb.PodTerm:
        of_a_job_set = pb.Requirement(key=NAME_LABEL, operator="Exists")
        selector = pb.LabelSelector(requirements=[of_a_job_set, *requirements])
        return terms.add(topology_key=asked.slices[0].level, selector=selector)

    for key in (NAME_LABEL, STAGE_LABEL):
        shun(_other_than(key, labels.get(key, ""))).namespaces.append(namespace)
    # With only NotIn, a selector would be read as kube-scheduler reads it: as every namespace.
    named = pb.Requirement(key=_NAMESPACE_NAME, operator="Exists")
    shun().namespace_selector.requirements.extend([named, _other_than(_NAMESPACE_NAME, namespace)])


def _other_than(key: str, value: str) -> pb.Requirement:
    return pb.Requirement(key=key, operator="NotIn", values=[value])
