"""Score finished runs on annotations, and compare models on the same images."""

DEFAULT_SAMPLE_SIZE = 30  # the number of test images that a user is first asked to annotate
