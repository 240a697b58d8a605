# The lab sets these three: its Services' port, the CA of their certificate, and where the pods may run.
port: 0
caBundle: ""
nodeSelector: {}
global: {}
