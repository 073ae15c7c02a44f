# "Learning from Counting" with C-MIDN, then Fast R-CNN on its top boxes. c_midn/ holds C-MIDN's own results.
extends: lstm-cctc
nodes:
  c_midn/detections:
    kind: detect
    inputs: {head: detector, features: features, proposals: proposals}
  frcnn:
    kind: region_head
    method: fast-rcnn
    inputs: {features: features, proposals: proposals, start: backbone, pseudo_labels: c_midn/detections}
    sample: 64
    finetune: true
    train: {optimizer: sgd, batch: 2, steps: 40000, learning_rate: 0.001, drop_at: 0.75, bias_rate: 2}
  detections:
    inputs: {head: frcnn}
