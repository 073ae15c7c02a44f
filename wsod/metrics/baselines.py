"""Baselines that do not depend on the image's content."""

import numpy as np

# A 3 × 3 grid of (x, y), as fractions of the image's width and height. The center is first.
NINE_POINTS = np.array([(x, y) for y in (2, 1, 3) for x in (2, 1, 3)]) / 4
