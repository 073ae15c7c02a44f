# For small devices: `fast`'s student teaches a detector on a fine-tuned MobileNetV4.
extends: fast
nodes:
  distillation_labels:
    kind: student_detections
    inputs: {head: student, backbone: backbone, teacher: from_tags, teacher_weights: teacher_weights}
  mobile_backbone: {kind: backbone, name: mobilenetv4_conv_small.e2400_r224_in1k}
  mobile_student:
    kind: student
    inputs: {backbone: mobile_backbone, teacher: distillation_labels, instances: instances}
    prefers_teacher: true
    finetune: true
    earlier: [0.75]
    train: {min_steps: 2000}
  tuned_backbone: {kind: student_backbone, inputs: {head: mobile_student}}
  detections:
    inputs: {head: mobile_student, backbone: tuned_backbone, teacher: null, teacher_weights: null}
with_boxes:
  mobile_student: {given_boxes: true}
