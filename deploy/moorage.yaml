# Rendered from deploy/chart by `make manifest`. Change the chart, not this file.
apiVersion: v1
kind: Namespace
metadata:
  name: moorage
---
# Source: moorage/templates/resourcequota.yaml
# GKE admits a pod of this class only into a namespace with a quota for it. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: moorage
  namespace: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "0.1.0"
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}

---
# Source: moorage/templates/scheduler.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: moorage
  namespace: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: moorage
      app.kubernetes.io/component: scheduler
---
# Source: moorage/templates/webhook.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: moorage-webhook
  namespace: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: moorage
      app.kubernetes.io/component: webhook
---
# Source: moorage/templates/scheduler-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: moorage
  namespace: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "0.1.0"
---
# Source: moorage/templates/webhook.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: moorage-webhook
  namespace: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.1.0"
---
# Source: moorage/templates/http-token.yaml
# The first replica fills this in. Made here, so that it needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: moorage-http
  namespace: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "0.1.0"

---
# Source: moorage/templates/webhook.yaml
# The webhook fills this in. Made here, so that it needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: moorage-webhook
  namespace: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.1.0"
---
# Source: moorage/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "0.1.0"
rules:
  # What decides where a pod may go.
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources:
      [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates, devicetaintrules]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups, workloads]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [list, watch]
  # What decides whether a job may start.
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - {"apiGroups":["batch"],"resources":["jobs"],"verbs":["list","watch"]}
  - {"apiGroups":["jobset.x-k8s.io"],"resources":["jobsets"],"verbs":["list","watch"]}
  - {"apiGroups":["ray.io"],"resources":["rayclusters"],"verbs":["list","watch"]}
  - {"apiGroups":["ray.io"],"resources":["rayjobs"],"verbs":["list","watch"]}
  - {"apiGroups":["kubeflow.org"],"resources":["pytorchjobs"],"verbs":["list","watch"]}
  - {"apiGroups":["kubeflow.org"],"resources":["tfjobs"],"verbs":["list","watch"]}
  - {"apiGroups":["kubeflow.org"],"resources":["xgboostjobs"],"verbs":["list","watch"]}
  - {"apiGroups":["kubeflow.org"],"resources":["paddlejobs"],"verbs":["list","watch"]}
  - {"apiGroups":["kubeflow.org"],"resources":["jaxjobs"],"verbs":["list","watch"]}
  - {"apiGroups":["kubeflow.org"],"resources":["mpijobs"],"verbs":["list","watch"]}
  - {"apiGroups":["trainer.kubeflow.org"],"resources":["trainjobs"],"verbs":["list","watch"]}
  - {"apiGroups":["trainer.kubeflow.org"],"resources":["trainingruntimes"],"verbs":["list","watch"]}
  - {"apiGroups":["trainer.kubeflow.org"],"resources":["clustertrainingruntimes"],"verbs":["list","watch"]}
  - {"apiGroups":["sparkoperator.k8s.io"],"resources":["sparkapplications"],"verbs":["list","watch"]}
  - {"apiGroups":[""],"resources":["pods"],"verbs":["list","watch"]}
  - {"apiGroups":["apps"],"resources":["deployments"],"verbs":["list","watch"]}
  - {"apiGroups":["apps"],"resources":["statefulsets"],"verbs":["list","watch"]}
  - {"apiGroups":["leaderworkerset.x-k8s.io"],"resources":["leaderworkersets"],"verbs":["list","watch"]}
  - apiGroups: [kueue.x-k8s.io]
    resources:
      [workloads, localqueues, clusterqueues, cohorts, resourceflavors, workloadpriorityclasses]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, provisioningrequestconfigs, topologies]
    verbs: [list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [list, watch]
  # Asking an autoscaler for nodes, as an admission check.
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks/status]
    verbs: [patch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [get, create, delete]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [get, create, patch, delete]
  # Binding and preempting pods.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, delete]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims]
    verbs: [get, patch]
  # Allocating devices.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, create, update, patch, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status, resourceclaims/binding]
    verbs: [update, patch]
  # Admitting and suspending jobs.
  - {"apiGroups":["batch"],"resources":["jobs"],"verbs":["get","patch"]}
  - {"apiGroups":["batch"],"resources":["jobs/status"],"verbs":["patch"]}
  - {"apiGroups":["jobset.x-k8s.io"],"resources":["jobsets"],"verbs":["get","patch"]}
  - {"apiGroups":["ray.io"],"resources":["rayclusters"],"verbs":["get","patch"]}
  - {"apiGroups":["ray.io"],"resources":["rayjobs"],"verbs":["get","patch"]}
  - {"apiGroups":["kubeflow.org"],"resources":["pytorchjobs"],"verbs":["get","patch"]}
  - {"apiGroups":["kubeflow.org"],"resources":["tfjobs"],"verbs":["get","patch"]}
  - {"apiGroups":["kubeflow.org"],"resources":["xgboostjobs"],"verbs":["get","patch"]}
  - {"apiGroups":["kubeflow.org"],"resources":["paddlejobs"],"verbs":["get","patch"]}
  - {"apiGroups":["kubeflow.org"],"resources":["jaxjobs"],"verbs":["get","patch"]}
  - {"apiGroups":["kubeflow.org"],"resources":["mpijobs"],"verbs":["get","patch"]}
  - {"apiGroups":["trainer.kubeflow.org"],"resources":["trainjobs"],"verbs":["get","patch"]}
  - {"apiGroups":["sparkoperator.k8s.io"],"resources":["sparkapplications"],"verbs":["get","patch"]}
  - {"apiGroups":[""],"resources":["pods"],"verbs":["get","patch","delete"]}
  - {"apiGroups":[""],"resources":["pods/status"],"verbs":["patch"]}
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [create, patch, delete]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads/status, localqueues/status, clusterqueues/status, cohorts/status]
    verbs: [patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues, resourceflavors, admissionchecks, topologies]
    verbs: [patch] # for their finalizers
---
# Source: moorage/templates/user-roles.yaml
# Whoever has view, edit or admin in a namespace may read its Workloads and LocalQueues. None may
# write them: a Workload's status is its quota. Suspending a job patches the job.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: moorage-view
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: users
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources:
      [workloads, localqueues, clusterqueues, cohorts, resourceflavors, workloadpriorityclasses]
    verbs: [get, list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [topologies]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [get, list, watch]

---
# Source: moorage/templates/webhook.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: moorage-webhook
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [moorage-webhook]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues]
    verbs: [list, watch]

---
# Source: moorage/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorage}
subjects:
  - {kind: ServiceAccount, name: moorage, namespace: moorage}
---
# Source: moorage/templates/webhook.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: moorage-webhook
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorage-webhook}
subjects:
  - {kind: ServiceAccount, name: moorage-webhook, namespace: moorage}
---
# Source: moorage/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: moorage
  namespace: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [yunikorn-configs, yunikorn-defaults, yunikorn-configs-last-good]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [yunikorn-configs-last-good]
    verbs: [create, patch] # a server-side apply
  # The usage record.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [moorage-usage]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      - moorage-usage-days-0
      - moorage-usage-days-1
      - moorage-usage-days-2
      - moorage-usage-days-3
      - moorage-usage-days-4
      - moorage-usage-days-5
      - moorage-usage-days-6
      - moorage-usage-days-7
      - moorage-usage-days-8
      - moorage-usage-days-9
      - moorage-usage-days-10
      - moorage-usage-days-11
      - moorage-usage-days-12
      - moorage-usage-days-13
      - moorage-usage-days-14
      - moorage-usage-days-15
      - moorage-usage-days-16
      - moorage-usage-days-17
      - moorage-usage-days-18
      - moorage-usage-days-19
      - moorage-usage-days-20
      - moorage-usage-days-21
      - moorage-usage-days-22
      - moorage-usage-days-23
      - moorage-usage-days-24
      - moorage-usage-days-25
      - moorage-usage-days-26
      - moorage-usage-days-27
      - moorage-usage-days-28
      - moorage-usage-days-29
      - moorage-usage-days-30
      - moorage-usage-days-31
      - moorage-usage-days-32
      - moorage-usage-days-33
      - moorage-usage-days-34
      - moorage-usage-days-35
      - moorage-usage-days-36
      - moorage-usage-days-37
      - moorage-usage-days-38
      - moorage-usage-days-39
      - moorage-usage-days-40
      - moorage-usage-days-41
      - moorage-usage-days-42
      - moorage-usage-days-43
      - moorage-usage-days-44
      - moorage-usage-days-45
      - moorage-usage-days-46
      - moorage-usage-days-47
      - moorage-usage-days-48
      - moorage-usage-days-49
      - moorage-usage-days-50
      - moorage-usage-days-51
      - moorage-usage-days-52
      - moorage-usage-days-53
      - moorage-usage-days-54
      - moorage-usage-days-55
      - moorage-usage-days-56
      - moorage-usage-days-57
      - moorage-usage-days-58
      - moorage-usage-days-59
      - moorage-usage-days-60
      - moorage-usage-days-61
      - moorage-usage-days-62
      - moorage-usage-days-63
      - moorage-usage-days-64
      - moorage-usage-days-65
      - moorage-usage-days-66
      - moorage-usage-days-67
      - moorage-usage-days-68
      - moorage-usage-days-69
      - moorage-usage-days-70
      - moorage-usage-days-71
      - moorage-usage-jobs-0
      - moorage-usage-jobs-1
      - moorage-usage-jobs-2
      - moorage-usage-jobs-3
      - moorage-usage-jobs-4
      - moorage-usage-jobs-5
      - moorage-usage-jobs-6
      - moorage-usage-jobs-7
      - moorage-usage-jobs-8
      - moorage-usage-jobs-9
      - moorage-usage-jobs-10
      - moorage-usage-jobs-11
      - moorage-usage-jobs-12
      - moorage-usage-jobs-13
      - moorage-usage-jobs-14
      - moorage-usage-jobs-15
      - moorage-usage-jobs-16
      - moorage-usage-jobs-17
      - moorage-usage-jobs-18
      - moorage-usage-jobs-19
      - moorage-usage-jobs-20
      - moorage-usage-jobs-21
      - moorage-usage-jobs-22
      - moorage-usage-jobs-23
    verbs: [get, create, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [moorage]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create] # RBAC cannot limit this by name
---
# Source: moorage/templates/scheduler-rbac.yaml
# What a replica needs in the namespace where it runs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: moorage-replicas
  namespace: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, create] # the leader labels its pod, and makes stand-ins for autoscalers
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [moorage-http]
    verbs: [get, update]

---
# Source: moorage/templates/webhook.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: moorage-webhook
  namespace: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [moorage-webhook]
    verbs: [get, update]
---
# Source: moorage/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: moorage
  namespace: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorage}
subjects:
  - {kind: ServiceAccount, name: moorage, namespace: moorage}
---
# Source: moorage/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: moorage-replicas
  namespace: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorage-replicas}
subjects:
  - {kind: ServiceAccount, name: moorage, namespace: moorage}
---
# Source: moorage/templates/webhook.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: moorage-webhook
  namespace: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorage-webhook}
subjects:
  - {kind: ServiceAccount, name: moorage-webhook, namespace: moorage}
---
# Source: moorage/templates/scheduler.yaml
# The web page and REST API of the replica that leads.
apiVersion: v1
kind: Service
metadata:
  name: moorage
  namespace: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: scheduler
    moorage.io/leader: "true"
  ports:
    - {name: http, port: 9080, targetPort: http}
---
# Source: moorage/templates/scheduler.yaml
# Every replica, for metrics and for checking queue files.
apiVersion: v1
kind: Service
metadata:
  name: moorage-replicas
  namespace: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: replicas
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: scheduler
  ports:
    - {name: http, port: 9080, targetPort: http}
    - {name: shim-http, port: 9081, targetPort: shim-http}

---
# Source: moorage/templates/webhook.yaml
apiVersion: v1
kind: Service
metadata:
  name: moorage-webhook
  namespace: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: webhook
  ports:
    - {name: https, port: 443, targetPort: https}
---
# Source: moorage/templates/scheduler.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: moorage
  namespace: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: moorage
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: moorage
        app.kubernetes.io/instance: moorage
        app.kubernetes.io/component: scheduler
        app.kubernetes.io/version: "0.1.0"
      annotations:
        kubectl.kubernetes.io/default-container: core
    spec:
      serviceAccountName: moorage
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true # as the image's user, or as the one that OpenShift assigns
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: moorage
              app.kubernetes.io/instance: moorage
              app.kubernetes.io/component: scheduler
      initContainers:
        - name: token
          image: "moorage:0.1.0"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 500m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          env:
            - {name: MOORAGE_LOG_LEVEL, value: info}
          args:
            - token
            - --namespace=moorage
            - --secret=moorage-http
            - --out=/etc/moorage/http/token
          volumeMounts:
            - {name: http-token, mountPath: /etc/moorage/http}
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: core
          image: "moorage:0.1.0"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 500m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          env:
            - {name: MOORAGE_LOG_LEVEL, value: info}
          args:
            - core
            - --listen=127.0.0.1:9090
            - --http=[::]:9080
            - --insecure-http
            - --http-token-file=/etc/moorage/http/token
          ports:
            - {name: http, containerPort: 9080}
          # Not /readyz: a standby must count as ready, or no rollout could finish.
          readinessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: http-token, mountPath: /etc/moorage/http, readOnly: true}
        - name: shim
          image: "moorage:0.1.0"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 500m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          env:
            - {name: MOORAGE_LOG_LEVEL, value: info}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          args:
            - shim
            - --core=127.0.0.1:9090
            - --shim-http=[::]:9081
            - --own-namespace=moorage
            - --config-map=yunikorn-configs
            - --leader-elect
            - --lease-name=moorage
            - --usage-record=moorage-usage
            - --pod-name=$(POD_NAME)
            - --pod-namespace=moorage
            - --scheduler-name=moorage
          ports:
            - {name: shim-http, containerPort: 9081}
          readinessProbe:
            httpGet: {path: /readyz, port: shim-http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: shim-http}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
        - name: http-token
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
---
# Source: moorage/templates/webhook.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: moorage-webhook
  namespace: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: moorage
      app.kubernetes.io/component: webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/name: moorage
        app.kubernetes.io/instance: moorage
        app.kubernetes.io/component: webhook
        app.kubernetes.io/version: "0.1.0"
    spec:
      serviceAccountName: moorage-webhook
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true # as the image's user, or as the one that OpenShift assigns
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: moorage
              app.kubernetes.io/instance: moorage
              app.kubernetes.io/component: webhook
      containers:
        - name: webhook
          image: "moorage:0.1.0"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 50m
              memory: 96Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          env:
            - {name: MOORAGE_LOG_LEVEL, value: info}
          args:
            - webhook
            - --listen=[::]:9443
            - --name=moorage-webhook
            - --own-namespace=moorage
            - --core-http=moorage-replicas.moorage.svc:9080
            - --scheduler-name=moorage
            - "--trusted-user=system:serviceaccount:jobset-system:jobset-controller-manager"
            - "--trusted-user=system:serviceaccount:jobset-system:jobset-controller"
          ports:
            - {name: https, containerPort: 9443}
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
          livenessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Requests keep arriving until the Service has dropped this pod.
            preStop: {sleep: {seconds: 5}}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
---
# Source: moorage/templates/webhook-configurations.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: moorage-webhook
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.1.0"
webhooks:
  - name: manage.moorage.io
    failurePolicy: Fail
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service:
        name: moorage-webhook
        namespace: moorage
        path: /manage
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, replicationcontrollers]
        operations: [CREATE, UPDATE]
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [deployments, replicasets, statefulsets, daemonsets]
        operations: [CREATE, UPDATE]
      - apiGroups: [batch]
        apiVersions: [v1]
        resources: [cronjobs]
        operations: [CREATE, UPDATE]
      - {"apiGroups":["batch"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["jobs"]}
      - {"apiGroups":["jobset.x-k8s.io"],"apiVersions":["v1alpha2"],"operations":["CREATE","UPDATE"],"resources":["jobsets"]}
      - {"apiGroups":["ray.io"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["rayclusters"]}
      - {"apiGroups":["ray.io"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["rayjobs"]}
      - {"apiGroups":["kubeflow.org"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["pytorchjobs"]}
      - {"apiGroups":["kubeflow.org"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["tfjobs"]}
      - {"apiGroups":["kubeflow.org"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["xgboostjobs"]}
      - {"apiGroups":["kubeflow.org"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["paddlejobs"]}
      - {"apiGroups":["kubeflow.org"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["jaxjobs"]}
      - {"apiGroups":["kubeflow.org"],"apiVersions":["v2beta1"],"operations":["CREATE","UPDATE"],"resources":["mpijobs"]}
      - {"apiGroups":["trainer.kubeflow.org"],"apiVersions":["v1alpha1"],"operations":["CREATE","UPDATE"],"resources":["trainjobs"]}
      - {"apiGroups":["sparkoperator.k8s.io"],"apiVersions":["v1beta2"],"operations":["CREATE","UPDATE"],"resources":["sparkapplications"]}
      - {"apiGroups":[""],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["pods"]}
      - {"apiGroups":["apps"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["deployments"]}
      - {"apiGroups":["apps"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["statefulsets"]}
      - {"apiGroups":["leaderworkerset.x-k8s.io"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["leaderworkersets"]}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: [kube-system, moorage]
        - {key: moorage.io/managed, operator: In, values: ["true"]}
    matchConditions:
      - name: new-or-user-or-scheduler-changed
        expression: >-
          request.operation == 'CREATE' ||
          (request.kind.kind == 'Pod' ? [object]
          : request.kind.kind == 'CronJob' ? [object.spec.jobTemplate.spec.template]
          : request.kind.kind == 'JobSet'
          ? object.?spec.?replicatedJobs.orValue([]).map(j, j.?template.?spec.?template.orValue({}))
          : [object.?spec.?template.orValue({})]).map(t, [t.?metadata.?annotations[?'yunikorn.apache.org/user.info'], optional.of(dyn(t.?spec.?schedulerName.orValue('') in ["moorage"]))]) !=
          (request.kind.kind == 'Pod' ? [oldObject]
          : request.kind.kind == 'CronJob' ? [oldObject.spec.jobTemplate.spec.template]
          : request.kind.kind == 'JobSet'
          ? oldObject.?spec.?replicatedJobs.orValue([]).map(j, j.?template.?spec.?template.orValue({}))
          : [oldObject.?spec.?template.orValue({})]).map(t, [t.?metadata.?annotations[?'yunikorn.apache.org/user.info'], optional.of(dyn(t.?spec.?schedulerName.orValue('') in ["moorage"]))])
  # Moorage also serves pods elsewhere that ask for it, so their users are checked too.
  - name: identify.moorage.io
    failurePolicy: Fail
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service:
        name: moorage-webhook
        namespace: moorage
        path: /identify
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, replicationcontrollers]
        operations: [CREATE, UPDATE]
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [deployments, replicasets, statefulsets, daemonsets]
        operations: [CREATE, UPDATE]
      - apiGroups: [batch]
        apiVersions: [v1]
        resources: [cronjobs]
        operations: [CREATE, UPDATE]
      - {"apiGroups":["batch"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["jobs"]}
      - {"apiGroups":["jobset.x-k8s.io"],"apiVersions":["v1alpha2"],"operations":["CREATE","UPDATE"],"resources":["jobsets"]}
      - {"apiGroups":["ray.io"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["rayclusters"]}
      - {"apiGroups":["ray.io"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["rayjobs"]}
      - {"apiGroups":["kubeflow.org"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["pytorchjobs"]}
      - {"apiGroups":["kubeflow.org"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["tfjobs"]}
      - {"apiGroups":["kubeflow.org"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["xgboostjobs"]}
      - {"apiGroups":["kubeflow.org"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["paddlejobs"]}
      - {"apiGroups":["kubeflow.org"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["jaxjobs"]}
      - {"apiGroups":["kubeflow.org"],"apiVersions":["v2beta1"],"operations":["CREATE","UPDATE"],"resources":["mpijobs"]}
      - {"apiGroups":["trainer.kubeflow.org"],"apiVersions":["v1alpha1"],"operations":["CREATE","UPDATE"],"resources":["trainjobs"]}
      - {"apiGroups":["sparkoperator.k8s.io"],"apiVersions":["v1beta2"],"operations":["CREATE","UPDATE"],"resources":["sparkapplications"]}
      - {"apiGroups":[""],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["pods"]}
      - {"apiGroups":["apps"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["deployments"]}
      - {"apiGroups":["apps"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["statefulsets"]}
      - {"apiGroups":["leaderworkerset.x-k8s.io"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["leaderworkersets"]}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: [kube-system, moorage]
        - {key: moorage.io/managed, operator: NotIn, values: ["true"]}
    matchConditions:
      - name: new-or-user-or-scheduler-changed
        expression: >-
          request.operation == 'CREATE' ||
          (request.kind.kind == 'Pod' ? [object]
          : request.kind.kind == 'CronJob' ? [object.spec.jobTemplate.spec.template]
          : request.kind.kind == 'JobSet'
          ? object.?spec.?replicatedJobs.orValue([]).map(j, j.?template.?spec.?template.orValue({}))
          : [object.?spec.?template.orValue({})]).map(t, [t.?metadata.?annotations[?'yunikorn.apache.org/user.info'], optional.of(dyn(t.?spec.?schedulerName.orValue('') in ["moorage"]))]) !=
          (request.kind.kind == 'Pod' ? [oldObject]
          : request.kind.kind == 'CronJob' ? [oldObject.spec.jobTemplate.spec.template]
          : request.kind.kind == 'JobSet'
          ? oldObject.?spec.?replicatedJobs.orValue([]).map(j, j.?template.?spec.?template.orValue({}))
          : [oldObject.?spec.?template.orValue({})]).map(t, [t.?metadata.?annotations[?'yunikorn.apache.org/user.info'], optional.of(dyn(t.?spec.?schedulerName.orValue('') in ["moorage"]))])
      - name: names-moorage-or-a-user
        expression: >-
          (request.kind.kind == 'Pod' ? [object]
          : request.kind.kind == 'CronJob' ? [object.spec.jobTemplate.spec.template]
          : request.kind.kind == 'JobSet'
          ? object.?spec.?replicatedJobs.orValue([]).map(j, j.?template.?spec.?template.orValue({}))
          : [object.?spec.?template.orValue({})])
          .exists(t, t.?spec.?schedulerName.orValue('') in ["moorage"]
          || t.?metadata.?annotations[?'yunikorn.apache.org/user.info'].hasValue())
---
# Source: moorage/templates/webhook-configurations.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: moorage-webhook
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: moorage
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.1.0"
webhooks:
  - name: queues.moorage.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service:
        name: moorage-webhook
        namespace: moorage
        path: /check-queues
    # An install or a repair must not need the webhook. The core refuses a bad file as well.
    failurePolicy: Ignore
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [CREATE, UPDATE]
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: moorage}
    matchConditions:
      - name: the-queue-file
        expression: object.metadata.name == 'yunikorn-configs'
