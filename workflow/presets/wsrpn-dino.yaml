# WSRPN's Algorithm 1 on frozen DINOv2 features, with OICR as refiner and detector.
extends: wsrpn-cpu
every:
  region_head: {context: 0.5, train: {weight_decay: 0.3}}
nodes:
  backbone: {name: vit_small_patch14_reg4_dinov2.lvd142m}
  features: {scales: [448], earlier: [0.5, 0.75], levels: 4}
  edges: {source: likeness}
  detector:
    context: 0.25
    objectness: false # the refiner's mistakes are in P²'s scores, and would be learnt again
