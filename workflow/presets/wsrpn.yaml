# Tang et al., "Weakly Supervised Region Proposal Network and Object Detection" (ECCV 2018), on VOC 2007.
# Four trainings of 50,000 steps: it needs a GPU.
nodes:
  p0: {kind: windows, alpha: 0.65, min_area: 1000, max_aspect: 3}

  # Algorithm 2, lines 1 and 2. The refiner and the detector each fine-tune their own convolutions.
  round1/backbone: {kind: backbone, name: vgg16.tv_in1k}
  round1/features: &features
    kind: features
    inputs: {backbone: round1/backbone}
    scales: [480, 576, 688, 864, 1024]
    side: short
    max_side: 2000
    flip: true
    cache: false
  round1/edges: &edges
    kind: edges
    inputs: {features: round1/features}
    blocks: [2, 3, 4]
  round1/p1: &p1
    kind: edge_boxes
    inputs: {windows: p0, edges: round1/edges}
    count: 10000
    nms: 0.9
  round1/refiner: &refiner
    kind: region_head
    inputs: {features: round1/features, proposals: round1/p1, start: round1/backbone}
    pool: 3
    width: 256
    objectness: false
    finetune: true
    refinement_rate: 10
    train: &schedule
      optimizer: sgd
      batch: 2
      steps: 50000
      learning_rate: 0.001
      warmup_steps: 500
      drop_at: 0.8
      momentum: 0.9
      weight_decay: 0.0005
      bias_rate: 2
  round1/p2: &p2
    kind: rescore
    inputs: {head: round1/refiner, features: round1/features, proposals: round1/p1}
    count: 2000
    nms: 0.75
  round1/detector: &detector
    kind: region_head
    inputs: {features: round1/features, proposals: round1/p2, start: round1/backbone}
    pool: 7
    width: 4096
    objectness: true
    finetune: true
    refinement_rate: 10
    train: *schedule
  round1/detections: &detections
    kind: detect
    inputs: {head: round1/detector, features: round1/features, proposals: round1/p2}
    nms: 0.3

  # Lines 3 and 4: everything again on the first detector's convolutions, frozen and shared.
  backbone:
    kind: tuned_backbone
    inputs: {head: round1/detector}
  features:
    <<: *features
    inputs: {backbone: backbone}
  edges:
    <<: *edges
    inputs: {features: features}
  p1:
    <<: *p1
    inputs: {windows: p0, edges: edges}
  refiner:
    <<: *refiner
    inputs: {features: features, proposals: p1, start: backbone}
    finetune: false
  p2:
    <<: *p2
    inputs: {head: refiner, features: features, proposals: p1}
  detector:
    <<: *detector
    inputs: {features: features, proposals: p2, start: backbone}
    finetune: false
  detections:
    <<: *detections
    inputs: {head: detector, features: features, proposals: p2}
