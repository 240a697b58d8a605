workloads:
  aws-load-balancer-controller:
    image: eks/aws-load-balancer-controller
    args: ["--cluster-name={{ .Values.clusterName }}"]
    priority: system-cluster-critical
    groups: ["", networking.k8s.io, elbv2.k8s.aws, gateway.k8s.aws, gateway.networking.k8s.io]
    service: aws-load-balancer-webhook-service
keepsDefinitions: true
definitions:
  - {version: elbv2.k8s.aws/v1beta1, kind: TargetGroupBinding}
  - {version: gateway.k8s.aws/v1, kind: LoadBalancerConfiguration}
  - {version: gateway.k8s.aws/v1, kind: TargetGroupConfiguration}
  - {version: gateway.networking.k8s.io/v1, kind: Gateway}
  - {version: gateway.networking.k8s.io/v1, kind: GatewayClass, plural: gatewayclasses, scope: Cluster}
  - {version: gateway.networking.k8s.io/v1, kind: HTTPRoute}
configurations:
  - type: Mutating
    name: aws-load-balancer-webhook
    service: aws-load-balancer-webhook-service
    failurePolicy: Fail
    rules:
      mservice.elbv2.k8s.aws: {apiGroups: [""], resources: [services], operations: [CREATE]}
      mtargetgroupbinding.elbv2.k8s.aws: &bindings
        {apiGroups: [elbv2.k8s.aws], resources: [targetgroupbindings], operations: [CREATE, UPDATE]}
  - type: Validating
    name: aws-load-balancer-webhook
    service: aws-load-balancer-webhook-service
    failurePolicy: Fail
    rules:
      vingress.elbv2.k8s.aws: {apiGroups: [networking.k8s.io], resources: [ingresses], operations: [CREATE, UPDATE]}
      vtargetgroupbinding.elbv2.k8s.aws: *bindings
objects:
  - {apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: alb}, spec: {controller: ingress.k8s.aws/alb}}
