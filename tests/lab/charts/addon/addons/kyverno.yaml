partOf: kyverno
workloads:
  kyverno-admission-controller:
    container: kyverno
    image: kyverno/kyverno
    groups: [kyverno.io, admissionregistration.k8s.io, apps]
    service: kyverno-svc
  kyverno-reports-controller: {container: controller, image: kyverno/reports-controller, groups: [kyverno.io]}
definitions:
  - {version: kyverno.io/v1, kind: ClusterPolicy, plural: clusterpolicies, scope: Cluster}
hooks:
  kyverno-scale-to-zero:
    &hook {hook: pre-delete, weight: 90, args: [scale-deploy], container: kubectl,
      image: kyverno/readiness-checker, account: kyverno-admission-controller}
  kyverno-rm-webhooks: {<<: *hook, weight: 100, args: [delete-webhooks]}
