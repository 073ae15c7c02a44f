# Override any of these with `--config key=value`, or `wsod run --set key=value`.
# docs/config.md lists every setting.

# A directory or a table (docs/guides/data.md), `demo` for the built-in synthetic images,
# or `voc2007` or `voc2012` to download.
data: demo
# Null uses the dataset's splits, or holds out 20% of the images if it has no test split.
train_split: null
test_split: null
# Box annotations to train on as well as the tags (docs/guides/annotate.md): a file, or `all` for the dataset's.
boxes: null

# The method: the name of a preset in workflow/presets/, or the path of a preset file.
preset: fast

# Results go to OUT/NAME. The name defaults to the preset's, and runs in one OUT share a cache.
out: results
name: null

seed: 0
device: auto # or cpu, cuda or mps

# Override the preset's settings, for one node or for every node of a kind:
# nodes:
#   survey: {cue: subject}
# every:
#   region_head: {train: {steps: 100}}
