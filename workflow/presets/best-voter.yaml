# `fast-voter`, and a second voter at a higher resolution, for small objects and tighter boxes.
extends: fast-voter
cost: # fitted to the parts of a run on VOC 2007
  seconds: 165
  seconds_per_image: 0.4
  seconds_per_training_image: 0.3
  megabytes: 200
  megabytes_per_image: 1.6
  caveat: Small objects may take three times that, and cores without bfloat16 up to four times as long.
nodes:
  fine_features:
    kind: unzoomed
    inputs: {backbone: backbone, survey: survey}
    scales: [616]
    earlier: [0.5, 0.75]
    levels: 4
  fine_zoom:
    kind: zoom
    inputs: {backbone: backbone, survey: survey}
    scales: [896]
    earlier: [0.5, 0.75]
    levels: 4
  fine_finest:
    kind: finest
    inputs: {features: fine_features, zoomed: fine_zoom}
  fine_maps:
    kind: class_maps
    inputs: {features: fine_finest, discovery: discovery}
    cut_sides: 2
    border_weight: 3
  fine_detector:
    kind: voter
    inputs: {features: fine_finest, backbone: backbone, class_maps: fine_maps}
    rounds: 3
  detections:
    inputs: {second_head: fine_detector, second_features: fine_finest}
