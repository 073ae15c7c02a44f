extends: lstm-cctc-cpu
nodes:
  class_maps: {kind: class_maps, inputs: {features: features}}
  detector: {method: c-midn, inputs: {class_maps: class_maps}}
