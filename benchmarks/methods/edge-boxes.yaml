extends: p1.yaml
nodes:
  edges: {source: gradient, inputs: {features: null}}
  p1: {nms: 0.75}
