{{- range .Values.definitions }}
{{- $plural := .plural | default (printf "%ss" (lower .kind)) }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ $plural }}.{{ dir .version }}
  annotations:
    api-approved.kubernetes.io: unapproved, for tests
    {{- if $.Values.keepsDefinitions }}
    helm.sh/resource-policy: keep
    {{- end }}
spec:
  group: {{ dir .version }}
  scope: {{ .scope | default "Namespaced" }}
  names: {kind: {{ .kind }}, plural: {{ $plural }}}
  versions:
    - name: {{ base .version }}
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
      subresources: {status: {}}
{{- end }}

{{- range .Values.configurations }}
{{- $configuration := . }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ .type }}WebhookConfiguration
metadata: {name: {{ .name }}}
webhooks:
  {{- range $name, $rule := .rules }}
  - name: {{ $name }}
    rules: [{{ toJson (merge (dict "apiVersions" (list "*")) $rule) }}]
    failurePolicy: {{ $configuration.failurePolicy }}
    {{- with $configuration.objectSelector }}
    objectSelector: {{ toJson . }}
    {{- end }}
    clientConfig:
      caBundle: {{ $.Values.caBundle }}
      service: {namespace: {{ $.Release.Namespace }}, name: {{ $configuration.service }}, port: {{ $.Values.port }}}
    sideEffects: None
    admissionReviewVersions: [v1]
  {{- end }}
{{- end }}

{{- with .Values.apiService }}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: {{ .version }}.{{ .group }}}
spec:
  group: {{ .group }}
  version: {{ .version }}
  groupPriorityMinimum: 100
  versionPriority: 100
  caBundle: {{ $.Values.caBundle }}
  service: {namespace: {{ $.Release.Namespace }}, name: {{ .service }}, port: {{ $.Values.port }}}
{{- end }}

{{- range .Values.objects }}
---
{{ toYaml . }}
{{- end }}
