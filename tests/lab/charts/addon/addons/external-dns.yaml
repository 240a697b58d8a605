policy: upsert-only
interval: 1m
txtOwnerId: default
workloads:
  external-dns:
    image: external-dns/external-dns
    args:
      - --source=service
      - --source=ingress
      - --provider=aws
      - --registry=txt
      - --policy={{ .Values.policy }}
      - --interval={{ .Values.interval }}
      - --txt-owner-id={{ .Values.txtOwnerId }}
    groups: ["", networking.k8s.io]
    verbs: [get, list, watch]
