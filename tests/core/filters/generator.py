"""Seeded random manifests, all valid, drawn from so few names that they often interact."""

import random

from tests.core.filters import manifests as m
from tests.core.filters.manifests import HOST, PREFERRED, REQUIRED, ZONE, expression

NODES = [f"n{i}" for i in range(6)]
NAMESPACES = ["default", "red", "blue"]
CLAIMS = [f"c{i}" for i in range(5)]
VOLUMES = [f"v{i}" for i in range(8)]
CLASSES = ["local", "cloud"]
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
ZONES = ["east", "west", "north"]
NODE_LABELS = {ZONE: ZONES, "rack": ["r1", "r2", ""], "gen": ["3", "007", "10", "x"]}
POD_LABELS = {"app": ["web", "db"], "rev": ["old", "new"], "tier": ["front"]}
TEAMS = {"team": ["ml", "ops"]}
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
EBS = "ebs.csi.aws.com"


class Generator(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def some(self, make, most=2):
        return [make() for _ in range(self.randint(1, most))]

    def maybe(self, probability, **makers):
        return {name: make() for name, make in makers.items() if self.chance(probability)}

    def labels(self, choices, probability=0.7):
        return {k: self.choice(values) for k, values in choices.items() if self.chance(probability)}

    def requirement(self, choices):
        key = self.choice(list(choices))
        operator = self.choice(["In", "In", "NotIn", "Exists", "DoesNotExist"])
        values = self.some(lambda: self.choice(choices[key])) if "In" in operator else []
        return expression(key, operator, *values)

    def selector(self, choices):
        if self.chance(0.1):
            return {}
        if self.chance(0.5):
            key = self.choice(list(choices))
            return {"matchLabels": {key: self.choice(choices[key])}}
        return {"matchExpressions": self.some(lambda: self.requirement(choices))}

    # Nodes and namespaces

    def node(self, name):
        labels = self.labels(NODE_LABELS, 0.8) | self.labels({OLD_ZONE: ZONES}, 0.1)
        taints = [
            {"key": key, "value": self.choice(["", "a"]), "effect": self.choice(EFFECTS)}
            for key in ("spot", "team")
            if self.chance(0.15)
        ]
        extras = {m.GPU: [1, 2], "hugepages-2Mi": ["4Mi"], "ephemeral-storage": ["1Gi", "4Gi"]}
        resources = self.labels(extras) | self.labels({"pods": [1, 2, 3]}, 0.15)
        spec = {"taints": taints, "unschedulable": self.chance(0.07)}
        return m.node(name, cpu=self.choice([2, 8]), resources=resources, labels=labels, **spec)

    def namespace(self, name):
        return m.namespace(name, labels=self.labels(TEAMS))

    def node_term(self):
        def comparison():
            return expression("gen", self.choice(["Gt", "Lt"]), self.choice(["3", "7", "9"]))

        def by_label():
            return comparison() if self.chance(0.2) else self.requirement(NODE_LABELS)

        def by_name():
            return [expression("metadata.name", self.choice(["In", "NotIn"]), self.choice(NODES))]

        labels = self.maybe(0.9, matchExpressions=lambda: self.some(by_label))
        return labels | self.maybe(0.2, matchFields=by_name)

    def node_selector(self):
        return {"nodeSelectorTerms": self.some(self.node_term)}

    # Pods

    def pod(self, name, *, storage=False, busy=0.25):
        """`busy` is the chance of each kind of constraint."""
        spec = self.maybe(
            busy,
            tolerations=lambda: self.some(self.toleration),
            topologySpreadConstraints=self.spreads,
        )
        spec |= self.maybe(busy / 2, nodeSelector=lambda: self.labels(NODE_LABELS, 0.4))
        spec["affinity"] = self.maybe(
            busy,
            nodeAffinity=self.node_affinity,
            podAffinity=self.pod_affinity,
            podAntiAffinity=self.pod_affinity,
        )
        if storage:
            spec |= self.maybe(0.8, volumes=self.pod_volumes)
        extras = {m.GPU: [1], "hugepages-2Mi": ["2Mi"], "ephemeral-storage": ["2Gi"]}
        manifest = m.pod(
            name,
            namespace="default" if storage or self.chance(0.6) else self.choice(NAMESPACES),
            labels=self.labels(POD_LABELS),
            cpu=self.choice(["0", "100m", "100m", "1"]),
            resources=self.labels(extras, busy / 4),
            **spec,
        )
        return m.with_ports(manifest, self.port()) if self.chance(busy) else manifest

    def port(self):
        fields = {"protocol": ["TCP", "UDP"], "hostIP": ["0.0.0.0", "192.0.2.1", "192.0.2.2"]}
        return {"hostPort": self.choice([80, 80, 443]), **self.labels(fields, 0.5)}

    def toleration(self):
        key = self.choice(["spot", "team", "node.kubernetes.io/unschedulable", ""])
        exists = not key or self.chance(0.5)
        match = {"operator": "Exists"} if exists else {"value": self.choice(["", "a"])}
        return {"key": key, **match, **self.labels({"effect": EFFECTS}, 0.4)}

    def weighted(self, field, make):
        return self.some(lambda: {"weight": self.randint(1, 100), field: make()})

    def node_affinity(self):
        preferred = {PREFERRED: lambda: self.weighted("preference", self.node_term)}
        return self.maybe(0.7, **{REQUIRED: self.node_selector}, **preferred)

    def pod_affinity(self):
        preferred = {PREFERRED: lambda: self.weighted("podAffinityTerm", self.pod_term)}
        return self.maybe(0.7, **{REQUIRED: lambda: self.some(self.pod_term)}, **preferred)

    def peers(self, key, *ways):
        """A selector over pods, perhaps narrowed by one of the pod's own labels."""
        if self.chance(0.05):
            return {"topologyKey": key}
        narrowed = self.chance(0.25)
        choices = {k: v for k, v in POD_LABELS.items() if k != "rev" or not narrowed}
        own = {self.choice(ways): ["rev"]} if narrowed else {}
        return {"topologyKey": key, "labelSelector": self.selector(choices), **own}

    def pod_term(self):
        peers = self.peers(self.choice([HOST, ZONE, "rack"]), "matchLabelKeys", "mismatchLabelKeys")
        return peers | self.maybe(
            0.25,
            namespaces=lambda: self.sample(NAMESPACES, self.randint(1, 2)),
            namespaceSelector=lambda: self.selector(TEAMS),
        )

    def spreads(self):
        return [self.spread(key) for key in self.sample([HOST, ZONE, "rack"], self.randint(1, 2))]

    def spread(self, key):
        policies = {f"node{each}Policy": ["Honor", "Ignore"] for each in ("Affinity", "Taints")}
        hard = {"whenUnsatisfiable": "DoNotSchedule"} | self.labels({"minDomains": [2, 3, 5]}, 0.3)
        return {
            **self.peers(key, "matchLabelKeys"),
            **self.labels(policies, 0.5),
            **(hard if self.chance(0.7) else {"whenUnsatisfiable": "ScheduleAnyway"}),
            "maxSkew": self.choice([1, 1, 2]),
        }

    # Storage

    def pod_volumes(self):
        volumes = m.mounts(*self.sample(CLAIMS, self.choice([1, 1, 2, 3])))
        return [*volumes, {"name": "inline", **self.disk()}] if self.chance(0.25) else volumes

    def disk(self):
        name, shared = self.choice("ab"), {"readOnly": self.chance(0.5)}
        target = {"targetPortal": "192.0.2.9", "iqn": f"iqn.2001-04.com.example:{name}", "lun": 0}
        return self.choice(
            [
                {"gcePersistentDisk": {"pdName": name, **shared}},
                {"awsElasticBlockStore": {"volumeID": f"vol-{name}", **shared}},
                {"iscsi": target | shared},
                {"rbd": {"monitors": self.sample("xyz", 2), "image": name, **shared}},
            ]
        )

    def storage_class(self, name):
        zones = [{"matchLabelExpressions": [{"key": ZONE, "values": self.sample(ZONES, 2)}]}]
        return m.storage_class(
            name,
            m.NO_PROVISIONER if name == "local" else self.choice([m.DRIVER] * 5 + [EBS]),
            "Immediate" if self.chance(0.05) else "WaitForFirstConsumer",
            **self.maybe(0.4, allowedTopologies=lambda: zones),
        )

    def claim(self, name):
        spec = self.labels({"volumeName": VOLUMES}, 0.4)
        spec |= self.labels({"accessModes": [["ReadWriteOncePod"], ["ReadWriteMany"]]}, 0.15)
        spec |= self.labels({"volumeMode": ["Block"]}, 0.05)
        spec |= self.maybe(0.15, selector=lambda: self.selector(TEAMS))
        # Kubernetes serves claims, and takes volumes, of equal size in no defined order.
        size = f"{self.randint(1, 3) * 100 + CLAIMS.index(name)}Mi"
        manifest = m.claim(name, self.choice(CLASSES), size, **spec)
        manifest["metadata"]["annotations"] |= self.labels({m.SELECTED_NODE: NODES}, 0.07)
        return manifest

    def volume(self, name):
        spec = self.labels({"host": NODES}, 0.4)
        spec |= self.maybe(0.4, nodeAffinity=lambda: {"required": self.node_selector()})
        spec |= self.labels({"accessModes": [["ReadWriteOnce", "ReadWriteMany"]]}, 0.4)
        spec |= self.labels({"volumeMode": ["Block"]}, 0.05)
        if self.chance(0.2):  # At most one volume for each claim, so that order cannot matter.
            spec["claimRef"] = {"namespace": "default", "name": f"c{VOLUMES.index(name)}"}
        size = f"{self.randint(1, 4) * 100 + VOLUMES.index(name)}Mi"
        manifest = m.volume(name, self.choice(["local", *CLASSES]), size, **spec)
        zones = {self.choice([ZONE, OLD_ZONE]): ["east", "west__north"]}
        manifest["metadata"]["labels"] = self.labels(TEAMS) | self.labels(zones, 0.25)
        return manifest | ({"status": {"phase": "Released"}} if self.chance(0.1) else {})

    def attach_limit(self, name):
        return m.attach_limit(name, self.randint(0, 3), self.choice([m.DRIVER] * 3 + [EBS]))

    def driver(self, name):
        return m.storage("CSIDriver", name, spec={"storageCapacity": self.chance(0.7)})

    def capacity(self, name):
        sizes = self.labels({"capacity": ["250Mi", "1Gi"]}, 0.9)
        sizes |= self.labels({"maximumVolumeSize": ["150Mi", "1Gi"]}, 0.3)
        return m.capacity(name, "cloud", self.labels({ZONE: ZONES}, 0.8), **sizes)

    def attachment(self, name):
        source = {"persistentVolumeName": self.choice(VOLUMES)}
        spec = {"attacher": m.DRIVER, "nodeName": self.choice(NODES), "source": source}
        return m.storage("VolumeAttachment", name, spec=spec)

    def storage_objects(self):
        """Nearly one of each object that pods' claims can lead to."""
        makers = [
            (self.storage_class, CLASSES),
            (self.volume, VOLUMES),
            (self.claim, CLAIMS),
            (self.attach_limit, NODES[:4]),
            (self.driver, [m.DRIVER]),
            (self.capacity, ["k1", "k2"]),
            (self.attachment, ["a1", "a2"]),
        ]
        return [make(name) for make, names in makers for name in names if self.chance(0.96)]
