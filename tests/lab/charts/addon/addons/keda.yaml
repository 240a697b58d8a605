partOf: keda-operator
workloads:
  keda-operator: {image: kedacore/keda, groups: [keda.sh, apps, autoscaling]}
  keda-operator-metrics-apiserver: {image: kedacore/keda-metrics-apiserver, service: keda-operator-metrics-apiserver}
  keda-admission-webhooks: {image: kedacore/keda-admission-webhooks, service: keda-admission-webhooks}
definitions:
  - {version: keda.sh/v1alpha1, kind: ScaledObject}
  - {version: keda.sh/v1alpha1, kind: ScaledJob}
  - {version: keda.sh/v1alpha1, kind: TriggerAuthentication}
configurations:
  - type: Validating
    name: keda-admission
    service: keda-admission-webhooks
    failurePolicy: Ignore
    rules:
      vscaledobject.kb.io: {apiGroups: [keda.sh], resources: ["*"], operations: [CREATE, UPDATE]}
apiService: {group: external.metrics.k8s.io, version: v1beta1, service: keda-operator-metrics-apiserver}
