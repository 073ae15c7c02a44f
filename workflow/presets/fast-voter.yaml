# No weights trained on masks: a frozen DINOv2, a seed method selected from the images, and per-patch box voting.
cost: # fitted to VOC 2007 and to 100 of its images
  seconds: 57
  seconds_per_image: 0.11
  seconds_per_training_image: 0.09
  megabytes: 200
  megabytes_per_image: 0.7
  caveat: Small objects may take three times that, and cores without bfloat16 up to four times as long.
nodes:
  backbone: {kind: backbone, name: vit_small_patch14_reg4_dinov2.lvd142m}
  features:
    kind: features
    inputs: {backbone: backbone}
    scales: [448]
    earlier: [0.5, 0.75]
    levels: 4
  p0: {kind: windows}
  edges:
    kind: edges
    inputs: {features: features}
    source: likeness
  p1:
    kind: edge_boxes
    inputs: {windows: p0, edges: edges}
  survey:
    kind: survey
    inputs: {features: features}
  zoom:
    kind: zoom
    inputs: {backbone: backbone, survey: survey}
    scales: [672]
    earlier: [0.5, 0.75]
    levels: 4
  finest:
    kind: finest
    inputs: {features: features, zoomed: zoom}
  discovery:
    kind: discovery
    inputs: {features: finest, survey: survey}
  class_maps:
    kind: class_maps
    inputs: {features: finest, discovery: discovery}
    cut_sides: 2
    border_weight: 3
  refiner:
    kind: voter
    inputs: {features: finest, backbone: backbone, class_maps: class_maps}
    width: 256
    scenes: 0.1
    train: {epochs: 2}
  p2:
    kind: rescore
    inputs: {head: refiner, features: finest, proposals: p1}
  detector:
    kind: voter
    inputs: {features: finest, backbone: backbone, class_maps: class_maps, teacher: refiner}
    rounds: 1
  detections:
    kind: detect
    inputs: {head: detector, features: finest}
    nms: 0.5
with_boxes: # added by `--boxes`, when the detections above become `from_tags`
  student:
    kind: student
    inputs: {backbone: backbone, teacher: from_tags}
    given_boxes: true
  teacher_weights: {kind: teacher_weights, inputs: {survey: survey}, given_boxes: true}
  detections:
    kind: student_detections
    inputs: {head: student, backbone: backbone, teacher: from_tags, teacher_weights: teacher_weights}
