extends: p2.yaml
nodes:
  detector: {method: wsddn}
