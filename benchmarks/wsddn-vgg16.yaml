# The papers' head, small enough for two cores: WSDDN with fc6 and fc7 on frozen convolutions.
extends: wsddn
nodes:
  features: {scales: [512], side: long, flip: false, cache: true}
  proposals: {count: 1000}
  detector:
    finetune: false
    sample: 500
    train: {steps: 3750, learning_rate: 0.004, warmup_steps: 200}
