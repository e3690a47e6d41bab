"""The pods and Workloads at one revision of the store, read with none of the scheduler's code."""

from collections import Counter

from tests.support import condition

KINDS = ("Pod", "Workload")
SUSPENDED = "moorage.io/suspended"


class State:
    def __init__(self, pods=(), workloads=()):
        self._objects = {
            kind: {each["metadata"]["uid"]: each for each in items}
            for kind, items in zip(KINDS, (pods, workloads), strict=True)
        }

    def apply(self, change, item):
        """Returns the version that was there before."""
        known, uid = self._objects[item["kind"]], item["metadata"]["uid"]
        earlier = known.pop(uid, None)
        if change != "DELETED":
            known[uid] = item
        return earlier

    def pods(self):
        return [p for p in self._objects["Pod"].values() if not is_done(p)]

    def bound_pods(self):
        """Those that take room, which a terminating pod does."""
        return [each for each in self.pods() if "nodeName" in each["spec"]]

    def workloads(self):
        return list(self._objects["Workload"].values())

    def node_usage(self):
        return Counter(each["spec"]["nodeName"] for each in self.bound_pods())

    def queue_usage(self):
        return Counter(filter(None, map(plain_queue, self.bound_pods())))

    def cluster_queue_usage(self):
        usage = Counter()
        for each in filter(is_charged, self.workloads()):
            usage[admission(each)["clusterQueue"]] += size(each)
        return usage


def owner(item):
    """The name of a pod's or a Workload's job."""
    meta = item["metadata"]
    return meta.get("ownerReferences", [meta])[0]["name"].partition("-")[0]


def plain_queue(pod):
    return pod["metadata"].get("labels", {}).get("queue")


def is_done(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_live(item):
    return "deletionTimestamp" not in item["metadata"]


def is_true(item, kind):
    return condition(item, kind).get("status") == "True"


def is_active(workload):
    return workload["spec"].get("active", True)


def admission(workload):
    return (workload or {}).get("status", {}).get("admission")


def is_charged(workload):
    freed = condition(workload, "QuotaCharged").get("status") == "False"
    return bool(admission(workload)) and not is_true(workload, "Finished") and not freed


def size(workload):
    """The CPUs that it has or would get, less those of the pods that it will not need again."""
    (pod_set,) = workload["spec"]["podSets"]
    spare = workload.get("status", {}).get("reclaimablePods") or ()
    return pod_set["count"] - sum(each["count"] for each in spare)
