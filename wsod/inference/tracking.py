"""Associate the detections of consecutive frames, with Norfair's Kalman-filter tracker."""

import logging
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from wsod.values import Boxes

# Boxes are enlarged before matching, so that an object that moves by its own size still overlaps its track.
BOX_MARGIN = 0.5  # on each side, as a fraction of the box's size
MIN_IOU = 0.2  # of the enlarged boxes
MAX_GAP_SECONDS = 1  # for which a track survives without a detection
MIN_GAP_FRAMES = 5
# Relative to Norfair's measurement variance of 4, so that a new track has its velocity after two frames.
INITIAL_VELOCITY_VARIANCE = 100
PROCESS_VARIANCE = 1

# It warns whenever the extrapolated box of an object that left the frame has shrunk to nothing.
logging.getLogger("norfair.distances").setLevel(logging.ERROR)


class ObjectTracker:
    """Tracks the objects of one video, separately for each class.

    Args:
        classes: The class names.
        frame_rate: The processed frames per second of the video.

    Attributes:
        unique_counts: The number of tracks so far, by class name. A track counts from its second detection,
            so that a false positive in a single frame does not.
    """

    def __init__(self, classes: Sequence[str], frame_rate: Fraction) -> None:
        from norfair import OptimizedKalmanFilterFactory, Tracker  # slow to import

        self.unique_counts = dict.fromkeys(classes, 0)
        self._tracker = Tracker(
            "iou",
            distance_threshold=1 - MIN_IOU,
            hit_counter_max=max(round(MAX_GAP_SECONDS * frame_rate), MIN_GAP_FRAMES),
            initialization_delay=1,
            filter_factory=OptimizedKalmanFilterFactory(
                Q=PROCESS_VARIANCE, vel_variance=INITIAL_VELOCITY_VARIANCE
            ),
            past_detections_length=0,
        )

    def assign_track_ids(self, boxes: Boxes) -> np.ndarray:
        """Advance to the next frame, and return the (N,) track ids of its `boxes`. Ids start at 1."""
        from norfair import Detection

        corners = boxes.xyxy.reshape(-1, 2, 2).astype(float)
        margins = BOX_MARGIN * np.diff(corners, axis=1) + 1
        corners += margins * [[-1], [1]]
        labels = np.asarray(boxes.labels).tolist()
        detections = [Detection(corners[row], data=row, label=label) for row, label in enumerate(labels)]
        previous_count = self._tracker.total_object_count
        self._tracker.update(detections)

        track_ids = np.zeros(len(boxes), np.int64)
        for track in self._tracker.tracked_objects:
            if track.last_detection.age == track.age:  # detected in this frame
                assert track.initializing_id is not None  # unlike `id`, it is set from the first detection
                track_ids[track.last_detection.data] = track.initializing_id
            if track.id is not None and track.id > previous_count:
                self.unique_counts[str(track.label)] += 1
        return track_ids
