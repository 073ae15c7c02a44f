extends: p2.yaml
nodes:
  ss: {kind: selective_search, size: 300}
  ss_detector:
    kind: region_head
    inputs: {features: features, proposals: ss}
    pool: 1
    context: 0.25
    width: 0
    sample: 256
    ignore_iou: 0
    refinement_rate: 0.2
    train: {learning_rate: 0.02, batch: 4, epochs: 3, min_steps: 400, weight_decay: 0.3}
  both: {kind: union, inputs: {first: p2, second: ss}}
  detections: {inputs: {second_head: ss_detector, proposals: both}}
