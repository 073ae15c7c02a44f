# C-MIDN on Selective Search, with the backbone and schedule of `oicr`. Its segmentation maps are class maps.
extends: oicr
nodes:
  class_maps:
    kind: class_maps
    inputs: {features: features}
  detector:
    method: c-midn
    inputs: {class_maps: class_maps}
