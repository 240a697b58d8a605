# Runs `lastout watch janitor` in the cluster that it looks after. Set the image, the cluster and the
# region below. docs/guides/janitor.md has the IAM role and the access entry that this needs.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lastout
  namespace: kube-system
# lastout signs in to Kubernetes as the pod's IAM role, so this account needs no RBAC and no token.
automountServiceAccountToken: false
---
# As printed by `lastout iam-policy janitor --rbac`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lastout
rules:
  - apiGroups: [""]
    resources: [events, pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [delete, list, patch, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete, list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [list]
  - apiGroups: ["admissionregistration.k8s.io"]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: ["apiextensions.k8s.io"]
    resources: [customresourcedefinitions]
    verbs: [get, list]
  - apiGroups: ["apiregistration.k8s.io"]
    resources: [apiservices]
    verbs: [list]
  - apiGroups: ["discovery.k8s.io"]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: ["karpenter.sh"]
    resources: [machines, nodeclaims]
    verbs: [delete, list, patch, watch]
  - apiGroups: ["karpenter.sh"]
    resources: [nodepools, provisioners]
    verbs: [list, patch]
  - apiGroups: ["policy"]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: ["storage.k8s.io"]
    resources: [volumeattachments]
    verbs: [delete, list, patch, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lastout
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lastout}
subjects:
  # The group that the role's EKS access entry gives it.
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: lastout}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lastout
  namespace: kube-system
spec:
  # Two copies would do no harm, but each would count `max_parallel` for itself.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: lastout}
  template:
    metadata:
      labels: {app.kubernetes.io/name: lastout}
    spec:
      serviceAccountName: lastout
      priorityClassName: system-cluster-critical
      # Off the machines that it may have to retire.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: karpenter.sh/nodepool, operator: DoesNotExist}
                  - {key: karpenter.sh/provisioner-name, operator: DoesNotExist}
      tolerations:
        - {key: CriticalAddonsOnly, operator: Exists}
      containers:
        - name: lastout
          image: localhost/lastout
          # Leave --yes out at first: its log then shows what it would do.
          args: [watch, janitor, --yes, "--listen=0.0.0.0:8080"]
          env:
            - {name: LASTOUT_CLUSTER, value: dev}
            - {name: LASTOUT_REGION, value: eu-west-1}
            # Without these two, lastout cannot tell which pod and node are its own.
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
