# Retraining with Fast R-CNN's own output layers and box regression.
extends: wsrpn-dino-frcnn
nodes:
  frcnn:
    kind: region_head
    method: fast-rcnn
    inputs: {features: features, proposals: p2, pseudo_labels: teacher}
    pool: 2 # box regression has to tell left from right
    context: 0.25
    width: 0
    sample: 128
    ignore_iou: 0
    train: {learning_rate: 0.002, batch: 4, epochs: 3, min_steps: 400}
