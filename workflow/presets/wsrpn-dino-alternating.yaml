# WSRPN's Algorithm 2 for two cores. Round 1 is `wsrpn-dino` with a detector that fine-tunes DINOv2's last
# two blocks, and round 2 repeats it on that backbone, frozen.
extends: wsrpn-dino
nodes:
  round1/backbone: {kind: backbone, name: vit_small_patch14_reg4_dinov2.lvd142m}
  round1/features:
    kind: features
    inputs: {backbone: round1/backbone}
    scales: [448]
    earlier: [0.5, 0.75]
    levels: 4
  round1/edges: {kind: edges, inputs: {features: round1/features}, source: likeness}
  round1/p1: {kind: edge_boxes, inputs: {windows: p0, edges: round1/edges}, count: 2000}
  round1/refiner: &head
    kind: region_head
    inputs: {features: round1/features, proposals: round1/p1}
    pool: 1
    context: 0.5
    width: 0
    sample: 256
    ignore_iou: 0
    refinement_rate: 0.2
    train: {learning_rate: 0.02, batch: 4, epochs: 3, min_steps: 400, weight_decay: 0.3}
  round1/p2:
    kind: rescore
    inputs: {head: round1/refiner, features: round1/features, proposals: round1/p1}
  round1/views: # a quarter of the patches, since each step runs the backbone
    kind: features
    inputs: {backbone: round1/backbone}
    scales: [224]
    flip: true
    cache: false
  round1/detector:
    <<: *head
    inputs: {features: round1/views, proposals: round1/p2}
    context: 0.25
    objectness: false
    finetune: true
    frozen_blocks: 10
    backbone_rate: 0.001
    train: {learning_rate: 0.02, batch: 4, epochs: 1, min_steps: 150, weight_decay: 0.3}
  backbone:
    kind: tuned_backbone
    inputs: {head: round1/detector}
