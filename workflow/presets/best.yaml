# `fast` with a second voter at a higher resolution, more segmented images, and a longer training of a finer student.
extends: fast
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
  from_tags:
    inputs: {second_head: fine_detector, second_features: fine_finest}
  instances: {image_fraction: 1, max_images: 5000}
  student:
    max_images: 5000
    object_side: 5.5
    patch_count: 800000
    width: 192
    train: {min_steps: 2400}
