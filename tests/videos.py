"""Small test videos whose frames encode their own index."""

import av
import numpy as np

FRAMES = 30
RATE = 10


def write_video(path, count=FRAMES):
    """Write `count` frames of noise to `path`, each with a top band whose brightness is 8 times its index."""
    rng = np.random.default_rng(0)
    with av.open(path, "w", options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as container:
        stream = container.add_stream("libx264", RATE, {"bf": "0", "crf": "15"}, width=96, height=64)
        for index in range(count):
            pixels = rng.integers(256, size=(64, 96, 3), dtype=np.uint8)
            pixels[:16] = 8 * index
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return path
