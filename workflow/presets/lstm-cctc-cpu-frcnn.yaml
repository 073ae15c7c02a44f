# `lstm-cctc-cpu`, retrained on its own detections. An `iou_head` takes the place of Fast R-CNN's layers.
extends: lstm-cctc-cpu
nodes:
  teacher:
    kind: detect
    inputs: {head: detector, features: features, proposals: proposals}
    objectness: 0.25
    voting: 0.5
  frcnn:
    kind: iou_head
    inputs: {features: features, proposals: proposals, pseudo_labels: teacher}
    count: 600
    regress: true
  detections:
    inputs: {head: frcnn}
