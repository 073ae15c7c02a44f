# WSRPN for two cores: frozen, cached convolutions at one scale, and linear heads that see a box's context.
# Round 2 would repeat round 1 on frozen convolutions, so it is left out.
nodes:
  backbone: {kind: backbone, name: vgg16.tv_in1k}
  features:
    kind: features
    inputs: {backbone: backbone}
    scales: [512]
  p0: {kind: windows}
  edges:
    kind: edges
    inputs: {features: features}
  p1:
    kind: edge_boxes
    inputs: {windows: p0, edges: edges}
    count: 2000
  refiner: &head
    kind: region_head
    inputs: {features: features, proposals: p1}
    pool: 1
    context: 0.25
    width: 0
    sample: 256
    ignore_iou: 0
    refinement_rate: 0.2
    train: {learning_rate: 0.02, batch: 4, epochs: 3, min_steps: 400}
  p2:
    kind: rescore
    inputs: {head: refiner, features: features, proposals: p1}
  detector:
    <<: *head
    inputs: {features: features, proposals: p2}
  detections:
    kind: detect
    inputs: {head: detector, features: features, proposals: p2}
    objectness: 0.5
    voting: 0.5
with_boxes: # added by `--boxes`, when the detections above become `from_tags`
  student: {kind: student, inputs: {backbone: backbone, teacher: from_tags}, given_boxes: true}
  detections: {kind: student_detections, inputs: {head: student, backbone: backbone}}
