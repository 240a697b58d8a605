# An umbrella chart: Karpenter is only a part of its release.
apiVersion: v2
name: platform
version: 0.1.0
