"""Read frames from a camera."""

import time
from collections.abc import Iterator
from fractions import Fraction
from itertools import count

from PIL import Image

from wsod.data.images.video import DEFAULT_FRAME_RATE, UnreadableVideoError, VideoFrameRecord, check_stride
from wsod.errors import WsodError


class Camera:
    """An endless iterable of frames, with the interface of `Video`. The device is open during iteration.

    Args:
        index: The camera's index in OpenCV, from 0.
        every: One frame in this many is selected.
    """

    def __init__(self, index: int, every: int = 1) -> None:
        check_stride(every)
        if not 0 <= index < 100:  # OpenCV reads the hundreds as a backend
            raise WsodError(f"camera={index} is invalid: it must be an index from 0 to 99.")
        self.name = f"camera{index}"
        self.frame_rate: Fraction = DEFAULT_FRAME_RATE / every  # nominal: slow detection drops frames
        self._index = index
        self._stride = every
        self._read_count = 0

    def __iter__(self) -> Iterator[VideoFrameRecord]:
        import cv2

        capture = cv2.VideoCapture(self._index)
        try:
            capture.set(cv2.CAP_PROP_BUFFERSIZE, 1)  # buffered frames would lag behind a slow detector
            start_time = None
            for frame_index in count():
                has_frame, pixels = capture.read()
                if not has_frame:
                    return
                now = time.monotonic()
                start_time = start_time or now
                self._read_count = frame_index + 1
                if frame_index % self._stride == 0:
                    image = Image.fromarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))
                    yield VideoFrameRecord(frame_index, round(now - start_time, 3), image)
        finally:
            capture.release()

    def check_complete(self) -> None:
        """Raise `UnreadableVideoError`, since the iteration ends only if the camera fails."""
        if self._read_count:
            raise UnreadableVideoError(
                f"camera {self._index} stopped at frame {self._read_count:,}. Earlier frames are kept."
            )
        raise UnreadableVideoError(
            f"camera {self._index} gives no frame. Check that it is connected, that no other program uses "
            "it, and that this program may access it."
        )
