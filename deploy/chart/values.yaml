image:
  # No image is published: build deploy/Dockerfile and name your copy here.
  repository: moorage
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# One replica leads; the others stand by with their watches warm.
replicas: 2
logLevel: info

# Pods with one of these as spec.schedulerName are scheduled. The webhook sets the first.
schedulerNames: [moorage]

# Serve only these namespaces, and have the webhook hand over all their pods. When it is empty,
# every namespace is served, and the webhook hands over those labelled moorage.io/managed=true.
namespaces: []

# Watch and report what would be done, but write nothing. Installs no webhook, and no right to write
# anything but its own HTTP token.
shadow: false

# The text of a queue file (helm install --set-file queues=queues.yaml). When it is empty the chart
# leaves the ConfigMap alone; with no ConfigMap, each namespace gets a queue.
queues: ""
queueConfigMap: yunikorn-configs

# Where that ConfigMap and the Lease are, such as yunikorn. When it is empty: the release's namespace.
ownNamespace: ""

# The text of a Kueue Configuration, for waitForPodsReady and fair sharing.
admissionConfig: ""

# For nodes that run HAMi's device plugin. It grants the right to patch nodes.
hami: false

# For API servers that run the OwnerReferencesPermissionEnforcement plugin. helm finds OpenShift's.
ownerReferencesEnforced: false

core:
  extraArgs: []
  # No CPU limit: throttling delays every decision.
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 2Gi}

shim:
  extraArgs: []
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 2Gi}

http:
  # The web page, REST and metrics require the key "token" of this Secret. When it is empty, the
  # first replica makes a token and keeps it in the Secret RELEASE-http.
  tokenSecret: ""
  # Make no token, so that any pod can read the names of all queues, users and pods.
  anonymous: false

webhook:
  enabled: true
  replicas: 2
  # With Ignore, pods are admitted while the webhook is down, and nobody checks whose name they use.
  failurePolicy: Fail
  # Controllers that create pods for other users, beside those of kube-system. * matches any text.
  trustedUsers:
    - system:serviceaccount:jobset-system:jobset-controller-manager # from its manifest
    - system:serviceaccount:jobset-system:jobset-controller # from its chart
  resources:
    requests: {cpu: 50m, memory: 96Mi}
    limits: {memory: 256Mi}

serviceMonitor:
  enabled: false # needs the Prometheus operator's CRDs
  interval: 30s
  labels: {}

priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations: []
