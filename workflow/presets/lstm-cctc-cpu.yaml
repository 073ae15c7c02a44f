# LSTM-CCTC for two cores: frozen, cached DINOv2 features, scans that emit on local evidence, and a linear
# head that sees a box's context.
nodes:
  backbone: {kind: backbone, name: vit_small_patch14_reg4_dinov2.lvd142m}
  features:
    kind: features
    inputs: {backbone: backbone}
    scales: [448]
    earlier: [0.5, 0.75] # as in `fast`, so that the two share their features
    levels: 4
  counter:
    kind: counter
    inputs: {features: features}
    emission: local
    grid: 16
    width: 16
    train: {learning_rate: 0.1, batch: 16, epochs: 3, min_steps: 150, weight_decay: 0.3}
  points:
    kind: points
    inputs: {features: features, counter: counter}
  proposals:
    kind: point_boxes
    inputs: {points: points}
    first: 0.14 # fewer boxes about each point leave room for more points
    growth: 1.4
  nine_points: {kind: point_boxes} # a baseline, whose recall is reported beside the counter's
  detector:
    kind: region_head
    inputs: {features: features, proposals: proposals}
    pool: 1
    context: 0.25
    contrast: 8
    width: 0
    sample: 256
    ignore_iou: 0
    objectness: false # these boxes' scores grow with their size
    refinement_rate: 0.2
    train: {learning_rate: 0.02, batch: 4, epochs: 3, min_steps: 400, weight_decay: 0.3}
  detections:
    kind: detect
    inputs: {head: detector, features: features, proposals: proposals}
    objectness: 0.25
    voting: 0.5
with_boxes: # added by `--boxes`, when the detections above become `from_tags`
  student: {kind: student, inputs: {backbone: backbone, teacher: from_tags}, given_boxes: true}
  detections: {kind: student_detections, inputs: {head: student, backbone: backbone}}
