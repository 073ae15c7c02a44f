# WSRPN's "Ours-VGG16-Ens.+FRCNN". ensemble/ holds the ensemble's own results.
extends: wsrpn
nodes:
  # A second detector, on Selective Search, and the two together.
  ss: {kind: selective_search}
  ss_detector: &on_selective_search
    kind: region_head
    inputs: {features: round1/features, proposals: ss, start: round1/backbone}
    finetune: true
    refinement_rate: 10
    train: &schedule
      {optimizer: sgd, batch: 2, steps: 50000, learning_rate: 0.001, warmup_steps: 500, drop_at: 0.8, bias_rate: 2}
  ensemble/proposals:
    kind: union
    inputs: {first: p2, second: ss}
  ensemble/detections:
    kind: detect
    inputs:
      {head: detector, features: features, second_head: ss_detector, second_features: round1/features,
       proposals: ensemble/proposals}

  # Algorithm 2 again, with Fast R-CNN in the detector's place. Its line 1 is round 1's.
  frcnn1: &fast_rcnn
    kind: region_head
    method: fast-rcnn
    inputs:
      {features: round1/features, proposals: round1/p2, start: round1/backbone, pseudo_labels: ensemble/detections}
    sample: 64
    finetune: true
    train: {<<: *schedule, steps: 40000, drop_at: 0.75}
  frcnn_backbone:
    kind: tuned_backbone
    inputs: {head: frcnn1}
  frcnn_features:
    kind: features
    inputs: {backbone: frcnn_backbone}
    scales: [480, 576, 688, 864, 1024]
    side: short
    flip: true
    cache: false
  frcnn_edges:
    kind: edges
    inputs: {features: frcnn_features}
  frcnn_p1:
    kind: edge_boxes
    inputs: {windows: p0, edges: frcnn_edges}
  frcnn_refiner:
    <<: *on_selective_search
    inputs: {features: frcnn_features, proposals: frcnn_p1, start: frcnn_backbone}
    pool: 3
    width: 256
    objectness: false
    finetune: false
  frcnn_p2:
    kind: rescore
    inputs: {head: frcnn_refiner, features: frcnn_features, proposals: frcnn_p1}
  frcnn:
    <<: *fast_rcnn
    inputs:
      {features: frcnn_features, proposals: frcnn_p2, start: frcnn_backbone, pseudo_labels: ensemble/detections}
    finetune: false
  detections:
    inputs: {head: frcnn, features: frcnn_features, proposals: frcnn_p2}
