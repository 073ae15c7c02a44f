# The paper's emission: critical points where unconstrained LSTMs fire.
extends: lstm-cctc-cpu
nodes:
  counter:
    emission: lstm
    grid: 12
    width: 128
    train: {learning_rate: 0.002, epochs: 6, min_steps: 300, weight_decay: 0.01}
