# WSRPN's Algorithm 1 alone: the edge maps, the refiner and the detector each have their own convolutions.
extends: wsrpn
nodes:
  round1/backbone: null
  round1/features: null
  round1/edges: null
  round1/p1: null
  round1/refiner: null
  round1/p2: null
  round1/detector: null
  round1/detections: null
  backbone: {kind: backbone, name: vgg16.tv_in1k}
  refiner: {finetune: true}
  detector: {finetune: true}
