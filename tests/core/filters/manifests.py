"""Short ways to write the manifests that placement reads."""

from tests.support import GPU, namespace, node, pod

__all__ = ["GPU", "namespace", "node", "pod"]

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
PER_TERM = {"moorage.io/affinity-match": "per-term"}
DRIVER = "disk.example.com"
NO_PROVISIONER = "kubernetes.io/no-provisioner"


def expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def on_nodes(*expressions):
    return {"nodeSelectorTerms": [{"matchExpressions": list(expressions)}]}


def term(key, **labels):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}}


def near(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def spread(key, when="DoNotSchedule", **labels):
    return {**term(key, **labels), "maxSkew": 1, "whenUnsatisfiable": when}


def with_ports(manifest, *ports):
    manifest["spec"]["containers"][0]["ports"] = [{"containerPort": 80, **each} for each in ports]
    return manifest


def mounts(*claims):
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]


def storage(kind, name, **fields):
    return {"apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": {"name": name}, **fields}


def storage_class(name, provisioner=DRIVER, mode="WaitForFirstConsumer", **fields):
    return storage("StorageClass", name, provisioner=provisioner, volumeBindingMode=mode, **fields)


def attach_limit(node_name, count, driver=DRIVER):
    drivers = [{"name": driver, "nodeID": node_name, "allocatable": {"count": count}}]
    return storage("CSINode", node_name, spec={"drivers": drivers})


def capacity(name, class_name, nodes, **fields):
    report = storage("CSIStorageCapacity", name, storageClassName=class_name, **fields)
    report["metadata"]["namespace"] = "default"
    return report | {"nodeTopology": {"matchLabels": nodes}}


def claim(name, class_name="", size="1Gi", **spec):
    """With `volumeName`, it is bound."""
    done = {"pv.kubernetes.io/bind-completed": "yes"} if "volumeName" in spec else {}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": "default", "annotations": done},
        "spec": {
            "storageClassName": class_name,
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": size}},
            **spec,
        },
    }


def volume(name, class_name="", size="1Gi", host=None, **spec):
    if host:
        spec["nodeAffinity"] = {"required": on_nodes(expression(HOST, "In", host))}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": {
            "storageClassName": class_name,
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": size},
            "csi": {"driver": DRIVER, "volumeHandle": name},
            **spec,
        },
        "status": {"phase": "Available"},
    }
