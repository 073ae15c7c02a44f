# OICR on Selective Search, as WSRPN improves and trains it: the "SS" of its Section 4.3. It needs a GPU.
nodes:
  backbone: {kind: backbone, name: vgg16.tv_in1k}
  features:
    kind: features
    inputs: {backbone: backbone}
    scales: [480, 576, 688, 864, 1024]
    side: short
    flip: true
    cache: false
  proposals: {kind: selective_search}
  detector:
    kind: region_head
    inputs: {features: features, proposals: proposals, start: backbone}
    finetune: true
    refinement_rate: 10
    train: {optimizer: sgd, batch: 2, steps: 50000, learning_rate: 0.001, warmup_steps: 500, drop_at: 0.8, bias_rate: 2}
  detections:
    kind: detect
    inputs: {head: detector, features: features, proposals: proposals}
