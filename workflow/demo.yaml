# The settings of `make run`: every step of the default preset, at a size that suits the built-in scenes.
# They trade accuracy for time, so do not use them on your own images.
demo: {train_images: 60, test_images: 30}
nodes:
  features: {scales: [280]}
  p0: {size: 256}
  edges: {size: 256}
  survey: {zooms: false}
  class_maps: {probe: {min_steps: 150}, train: {min_steps: 100}}
  segmenter: {size: 256}
  instances: {point_count: 6, max_rounds: 1}
  student: {long_side: 280, patch_count: 30000, train: {min_steps: 300}}
every:
  voter: {min_scenes: 10, train: {min_steps: 200}}
