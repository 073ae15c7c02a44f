# OICR on Selective Search and frozen DINOv2 features.
extends: wsrpn-dino
nodes:
  ss: {kind: selective_search, size: 300}
  p0: null
  edges: null
  p1: null
  refiner: null
  p2: null
  detector: {inputs: {proposals: ss}}
  detections: {inputs: {proposals: ss}}
