"""The export of the random test sample."""

import json

from tests.synthetic_run import write_synthetic_run
from wsod.data.annotations.store.export_log import read_export_logs
from wsod.export.run_export import export_run


def test_export_of_the_test_sample_holds_no_prediction_and_is_logged(tmp_path):
    run = write_synthetic_run(tmp_path)
    directory = export_run(run, "label-studio", tmp_path / "export", test=True)
    [task] = json.loads((directory / "tasks.json").read_text())
    assert task["data"]["image_id"] == "held.jpg"
    assert len(run.table("detections", "held.jpg")) == 1
    assert not any(prediction["result"] for prediction in task.get("predictions", []))
    assert [log.is_test for log in read_export_logs(run.directory.parent)] == [True]
