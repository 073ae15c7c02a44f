# Hsu and Li, "Learning from Counting", with OICR, on VOC 2007. It needs counts, and a GPU.
nodes:
  backbone: {kind: backbone, name: vgg16.tv_in1k}
  features:
    kind: features
    inputs: {backbone: backbone}
    scales: [480, 576, 688, 864, 1200]
    side: short
    flip: true
    cache: false

  # The warm-up.
  counter:
    kind: counter
    inputs: {features: features}
    scans: 4
    width: 256
    start: gaussian
    train: &schedule
      optimizer: sgd
      batch: 2
      epochs: 20
      learning_rate: 0.001
      drop_at: 1
      momentum: 0.9
      weight_decay: 0.0005
  warm_points:
    kind: points
    inputs: {features: features, counter: counter}
    cache: false
  warm_proposals:
    kind: point_boxes
    inputs: {points: warm_points}
    cache: false

  # Joint training. The rate drops after epoch 200 in all, and the paper leaves the end open.
  detector:
    kind: region_head
    inputs: {features: features, proposals: warm_proposals, counter: counter, start: backbone}
    objectness: false
    finetune: true
    train: {<<: *schedule, epochs: 225, drop_at: 0.8}
  points:
    kind: points
    inputs: {features: features, head: detector}
  proposals:
    kind: point_boxes
    inputs: {points: points}
  detections:
    kind: detect
    inputs: {head: detector, features: features, proposals: proposals}
