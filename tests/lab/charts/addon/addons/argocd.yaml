partOf: argocd
workloads:
  argocd-application-controller:
    {kind: StatefulSet, container: application-controller, image: argoproj/argocd, groups: ["*", argoproj.io]}
  argocd-applicationset-controller:
    {container: applicationset-controller, image: argoproj/argocd, groups: [argoproj.io]}
  argocd-repo-server: {container: repo-server, image: argoproj/argocd}
  argocd-server: {container: server, image: argoproj/argocd, groups: [argoproj.io]}
  argocd-redis: {container: redis, image: redis}
keepsDefinitions: true
definitions:
  - {version: argoproj.io/v1alpha1, kind: Application}
  - {version: argoproj.io/v1alpha1, kind: ApplicationSet}
  - {version: argoproj.io/v1alpha1, kind: AppProject}
