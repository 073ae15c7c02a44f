# `lstm-cctc-cpu-frcnn` with proposals from SAM 2.1 at the critical points. Its weights were trained on masks.
extends: lstm-cctc-cpu-frcnn
nodes:
  segmenter: {kind: segmenter, size: 256}
  grown:
    kind: point_boxes
    inputs: {points: points}
    first: 0.14
    growth: 1.4
  proposals:
    kind: point_segments
    inputs: {segmenter: segmenter, points: points, boxes: grown}
  frcnn: {regress: false}
