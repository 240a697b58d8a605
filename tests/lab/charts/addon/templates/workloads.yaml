{{- range $name, $it := .Values.workloads }}
{{- $context := dict "root" $ "name" $name "it" $it }}
---
apiVersion: apps/v1
kind: {{ $it.kind | default "Deployment" }}
metadata:
  name: {{ $name }}
  labels: {{- include "labels" $context | indent 4 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
  template: {{- include "pod" $context | indent 4 }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}}
{{- with $it.groups }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}}
rules: [{apiGroups: {{ toJson . }}, resources: ["*"], verbs: {{ toJson ($it.verbs | default (list "*")) }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{kind: ServiceAccount, namespace: {{ $.Release.Namespace }}, name: {{ $name }}}]
{{- end }}
{{- with $it.service }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ . }}}
spec:
  selector: {app.kubernetes.io/name: {{ $name }}}
  ports: [{name: https, port: {{ $.Values.port }}, targetPort: 9443}]
{{- end }}
{{- end }}

{{- range $name, $it := .Values.hooks }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  annotations:
    helm.sh/hook: {{ $it.hook }}
    helm.sh/hook-weight: {{ quote $it.weight }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
spec:
  template: {{- include "pod" (dict "root" $ "name" $name "it" $it) | indent 4 }}
{{- end }}
