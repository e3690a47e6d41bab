"""Objects as the shim would decode them from the API server."""

import msgspec

from moorage_shim.binder.events import EventRecorder
from moorage_shim.binder.traffic import Traffic
from moorage_shim.kube.meta import Object, format_time
from moorage_shim.kube.objects import Pod
from moorage_shim.owners import Owners
from moorage_shim.plugin import Host
from moorage_shim.workloads.api.workload import Workload
from moorage_shim.workloads.kinds.job import Job
from moorage_shim.workloads.kinds.jobset import JobSet
from moorage_shim.workloads.pods import Member, Pods
from tests.support import job as job_manifest
from tests.support import pod_spec

NOW = 1_800_000_000
META = {"name": "w", "namespace": "team", "uid": "0123456789", "resourceVersion": "1"}


def decoded(shape, manifest):
    return msgspec.json.decode(msgspec.json.encode(manifest), type=shape)


def host(client, send, reconnect=None):
    """A shim that serves the namespaces `default` and `team`, and sends the core no pods."""
    return Host(
        traffic=Traffic(),
        claim_templates={},
        client=client,
        events=EventRecorder(client),
        namespaces={"default": Object(), "team": Object()},
        pods={},
        pods_in=lambda namespace: (),
        owners=Owners(client),
        per_term_default=False,
        scheduler_names=frozenset({"moorage"}),
        serves=lambda namespace: True,
        send=send,
        requeue_pod=lambda uid: None,
        reconnect=reconnect,
    )


def conditions(since=NOW, **states):
    """Each is written `Status/Reason`."""
    return [
        dict(zip(("status", "reason"), state.split("/"), strict=True))
        | {"type": kind, "message": "", "lastTransitionTime": format_time(since)}
        for kind, state in states.items()
    ]


def state(status, kind):
    found = status.get(kind)
    return found and f"{found.status}/{found.reason}"


def workload(*, pod=None, count=2, metadata=None, status=None, **spec):
    pod_set = {"name": "main", "count": count, "template": {"spec": pod or pod_spec()}}
    spec = {"queueName": "q", "podSets": [pod_set]} | spec
    manifest = {"metadata": META | (metadata or {}), "spec": spec, "status": status or {}}
    return decoded(Workload, manifest)


def admitted(status=None, **states):
    """The status of a Workload with two CPUs of the flavor `spot`."""
    usage = {"name": "main", "count": 2, "flavors": {"cpu": "spot"}, "resourceUsage": {"cpu": "2"}}
    return {
        "admission": {"clusterQueue": "cq", "podSetAssignments": [usage]},
        "conditions": conditions(
            **{"QuotaReserved": "True/QuotaReserved", "Admitted": "True/Admitted"} | states
        ),
    } | (status or {})


def pod(*, spec=None, status=None, **metadata):
    metadata = {"namespace": "team", "uid": "pod-uid"} | metadata
    return decoded(Pod, {"metadata": metadata, "spec": spec or {}, "status": status or {}})


def running(ready=True, **metadata):
    return pod(
        spec={"nodeName": "n"}, status={"conditions": conditions(Ready=f"{ready}/")}, **metadata
    )


def terminating(grace_ends=NOW, grace=30):
    return running(deletionTimestamp=format_time(grace_ends), deletionGracePeriodSeconds=grace)


def pods(*members, **succeeded):
    return Pods({str(index): Member(one, "") for index, one in enumerate(members)}, succeeded)


def job(*, status=None, metadata=None, pod=None, **spec):
    manifest = job_manifest("a", pods=2, namespace="team", queue="q", **(pod or {}))
    manifest["spec"] |= spec
    manifest["metadata"] |= {"uid": "job-uid"} | (metadata or {})
    return decoded(Job, manifest | {"status": status or {}})


def job_set(stages, **counts):
    """`stages` maps each name to the stage that it depends on. Each has two Jobs of three pods."""
    template = {"spec": {"parallelism": 3, "template": {"spec": pod_spec()}}}
    jobs = [
        {"name": name, "replicas": 2, "template": template}
        | ({"dependsOn": [{"name": after, "status": "Complete"}]} if after else {})
        for name, after in stages.items()
    ]
    status = [{"name": name} | counts.get(name, {}) for name in reversed(stages)]
    manifest = {"spec": {"replicatedJobs": jobs}, "status": {"replicatedJobsStatus": status}}
    return decoded(JobSet, manifest | {"metadata": {"name": "a"}})
