# `wsrpn-dino`, retrained on its own detections as a student detector, which needs no proposals at inference.
extends: wsrpn-dino
nodes:
  teacher:
    kind: detect
    inputs: {head: detector, features: features, proposals: p2}
    objectness: 0.5
    voting: 0.5
  student:
    kind: student
    inputs: {backbone: backbone, teacher: teacher}
  detections:
    kind: student_detections
    inputs: {head: student, backbone: backbone}
