"""The predictions that the review page and the exports start from."""

import pandas as pd

from wsod.review.run_labels import read_predictions


def test_read_predictions_applies_the_threshold_of_each_class(run):
    detections_path = run.directory / "detections" / "boxes.parquet"
    detections = pd.read_parquet(detections_path)
    pd.concat([detections, detections.assign(score=0.6)]).to_parquet(detections_path)
    assert len(read_predictions(run)["held.jpg"]) == 2
    run.class_thresholds = run.class_thresholds | {"cat": 0.7}
    assert len(read_predictions(run)["held.jpg"]) == 1
