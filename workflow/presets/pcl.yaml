# Proposal Cluster Learning on Selective Search, with the backbone and schedule of `oicr`.
extends: oicr
nodes:
  detector:
    kind: pcl
    inputs: {features: features, proposals: proposals, start: backbone}
    finetune: true
    refinement_rate: 10
    train: {optimizer: sgd, batch: 2, steps: 50000, learning_rate: 0.001, warmup_steps: 500, drop_at: 0.8, bias_rate: 2}
