import pandas as pd
import pytest

from tests.harness import Project
from wsod.data.dataset.demo import write_demo

PRESET = """
nodes:
  backbone: {kind: backbone, name: test_resnet, weights: %s}
  features: {kind: features, inputs: {backbone: backbone}, scales: [192]}
  p0: {kind: windows, size: 64}
  edges: {kind: edges, inputs: {features: features}, size: 64, blocks: [1, 2]}
  p1: {kind: edge_boxes, inputs: {windows: p0, edges: edges}, count: 20}
  detector:
    {kind: region_head, inputs: {features: features, proposals: p1}, width: 0, sample: 20, train: {steps: 2}}
  detections: {kind: detect, inputs: {head: detector, features: features, proposals: p1}}
with_boxes:
  student:
    kind: student
    inputs: {backbone: backbone, teacher: from_tags}
    given_boxes: true
    patch_count: 3000
    width: 8
    train: {steps: 10}
  detections: {kind: student_detections, inputs: {head: student, backbone: backbone}}
"""


@pytest.fixture(scope="session")
def tags_only_project(tmp_path_factory, tiny_weights):
    """A finished run from tags alone, whose preset can take boxes."""
    directory = tmp_path_factory.mktemp("tags_run")
    (directory / "tiny.yaml").write_text(PRESET % tiny_weights)
    project = Project(directory, {"preset": str(directory / "tiny.yaml")})
    write_demo(project.data, seed=0, train_images=10, test_images=4)
    project.run_in_process()
    return project


@pytest.fixture(scope="session")
def ground_truth_rows(tags_only_project):
    """The ground-truth boxes, as a user's table has them."""
    truth = tags_only_project.read_table("truth.parquet").query("not difficult")
    return truth.rename(columns={"image_id": "image"}).drop(columns="difficult")


@pytest.fixture(scope="session")
def box_supervised_project(tags_only_project, ground_truth_rows, tmp_path_factory):
    """The same, after boxes for two training images, none for a third, and those of a test image."""
    project = tags_only_project.copy_to(tmp_path_factory.mktemp("boxed") / "project")
    rows = ground_truth_rows[ground_truth_rows["image"].isin(["trainval0000", "trainval0001", "test0000"])]
    pd.concat([rows, pd.DataFrame({"image": ["trainval0002"]})]).to_csv(
        project.directory / "boxes.csv", index=False
    )
    project = project.with_overrides(boxes=str(project.directory / "boxes.csv"))
    project.run_in_process()
    return project
