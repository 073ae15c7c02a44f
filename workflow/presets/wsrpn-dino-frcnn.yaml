# `wsrpn-dino`, retrained on its own detections. An `iou_head` takes the place of Fast R-CNN's layers.
extends: wsrpn-dino
nodes:
  teacher:
    kind: detect
    inputs: {head: detector, features: features, proposals: p2}
    objectness: 0.5
    voting: 0.5
  frcnn:
    kind: iou_head
    inputs: {features: features, proposals: p2, pseudo_labels: teacher}
  detections:
    inputs: {head: frcnn}
