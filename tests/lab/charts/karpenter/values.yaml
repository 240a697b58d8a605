nameOverride: karpenter
clusterName: c1
