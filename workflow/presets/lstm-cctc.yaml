# "Learning from Counting" with C-MIDN. Its segmentation maps are class maps, learnt from the tags.
extends: lstm-cctc-oicr
nodes:
  class_maps:
    kind: class_maps
    inputs: {features: features}
  detector:
    method: c-midn
    inputs: {class_maps: class_maps}
