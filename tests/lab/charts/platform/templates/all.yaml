apiVersion: v1
kind: ServiceAccount
metadata:
  name: karpenter
  labels: {helm.sh/chart: karpenter-1.5.0}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: karpenter-dashboards
  labels: {helm.sh/chart: platform-0.1.0, app.kubernetes.io/name: karpenter}
