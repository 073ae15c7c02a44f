extends: p2.yaml
nodes:
  refiner: null
  p2: null
  detector: {inputs: {proposals: p1}, objectness: true} # required with P¹ proposals
  detections: {inputs: {proposals: p1}}
