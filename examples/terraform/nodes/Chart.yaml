apiVersion: v2
name: nodes
description: The cluster's NodePool and EC2NodeClass
version: 0.1.0
