{{- define "labels" }}
app.kubernetes.io/name: {{ .name }}
app.kubernetes.io/instance: {{ .root.Release.Name }}
{{- with .root.Values.partOf }}
app.kubernetes.io/part-of: {{ . }}
{{- end }}
{{- end }}

{{- define "pod" }}
{{- $values := .root.Values }}
metadata:
  labels: {{- include "labels" . | indent 4 }}
spec:
  serviceAccountName: {{ .it.account | default .name }}
  restartPolicy: {{ if .it.hook }}Never{{ else }}Always{{ end }}
  priorityClassName: {{ .it.priority | default "" | quote }}
  nodeSelector: {{ toJson ($values.global.nodeSelector | default $values.nodeSelector) }}
  tolerations: {{ toJson ($values.global.tolerations | default $values.tolerations) }}
  containers:
    - name: {{ .it.container | default .name }}
      image: {{ .it.image }}
      args: {{ tpl (toJson .it.args) .root }}
      env: {{ toJson $values.env }}
{{- end }}
