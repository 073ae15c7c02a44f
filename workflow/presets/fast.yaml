# The default. The voter's boxes prompt a segmenter, the tags select among its masks, and a student learns from them.
extends: fast-voter
cost: # fitted to a run on 450 images of VOC 2007, in float32
  seconds: 450
  seconds_per_image: 0.6
  seconds_per_training_image: 1.4
  megabytes: 900
  megabytes_per_image: 0.7
  caveat: Small objects may take three times that, and cores with bfloat16 take less.
nodes:
  from_tags:
    kind: detect
    inputs: {head: detector, features: finest}
    nms: 0.5
  segmenter: {kind: segmenter}
  instances:
    kind: instances
    inputs: {segmenter: segmenter, teacher: from_tags, features: finest, class_maps: class_maps}
  student:
    kind: student
    inputs: {backbone: backbone, teacher: from_tags, instances: instances}
  teacher_weights:
    kind: teacher_weights
    inputs: {survey: survey}
  detections:
    kind: student_detections
    inputs: {head: student, backbone: backbone, teacher: from_tags, teacher_weights: teacher_weights}
with_boxes:
  student:
    inputs: {instances: instances}
  detections: null
