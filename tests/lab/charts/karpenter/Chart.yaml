# The lab's own stand-in. It has the kinds and labels of Karpenter's chart, and nothing that runs.
apiVersion: v2
name: karpenter
version: 1.5.0
