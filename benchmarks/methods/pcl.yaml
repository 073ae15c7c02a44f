extends: p2.yaml
nodes:
  detector:
    kind: pcl
    inputs: {features: features, proposals: p2}
    pool: 1
    context: 0.25
    objectness: false
    width: 0
    sample: 256
    ignore_iou: 0
    refinement_rate: 0.2
    train: {learning_rate: 0.02, batch: 4, epochs: 3, min_steps: 400, weight_decay: 0.3}
