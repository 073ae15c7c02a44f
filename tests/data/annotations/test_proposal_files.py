"""Import and export of other tools' proposal files."""

import os
import pickle

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from wsod import Detector, Run
from wsod.data.annotations.predictions.proposal_files import ProposalFiles, make_pickle_indexes
from wsod.data.images.decoding import LazyImage
from wsod.errors import WsodError
from wsod.export.run_export import export_run
from wsod.stages.inputs import ImageInputs
from wsod.stages.proposals.imported import Imported

BOX = [10, 20, 30, 50]


def read_proposals(path, image_id="000005"):
    return ProposalFiles([path]).get_proposals(image_id).xyxy.tolist()


@pytest.mark.parametrize("protocol", range(6))
def test_proposal_files_read_pickles_as_zero_based_and_inclusive(tmp_path, protocol):
    boxes = np.asfortranarray(np.array([[0, 0, 0, 0], [10, 20, 29, 49]], np.uint16))
    content = {"boxes": [boxes, boxes[:0]], "scores": [np.array([0.1, 0.9]), []], "indexes": [np.int64(5), 6]}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content, protocol))
    assert (
        read_proposals(tmp_path / "a.pkl") == [BOX, [0, 0, 1, 1]]
        and read_proposals(tmp_path / "a.pkl", "6.jpg") == []
    )


def test_proposal_files_read_matlab_as_one_based_yxyx(tmp_path):
    savemat(tmp_path / "000005.mat", {"boxes": np.array([[21, 11, 50, 30]])})
    cells = np.empty((2, 1), object)
    cells[0, 0] = np.array([[21, 11, 50, 30]])
    cells[1, 0] = "000005"
    savemat(tmp_path / "all.mat", {"boxes": cells[:1], "images": cells[1:]})
    assert read_proposals(tmp_path / "000005.mat") == read_proposals(tmp_path / "all.mat") == [BOX]
    with pytest.raises(WsodError, match="no proposals for the image 9"):
        read_proposals(tmp_path / "all.mat", "9")


class PickledCall:
    def __init__(self, *call):
        self.__reduce__ = lambda: call

    def __reduce_ex__(self, _protocol):
        return self.__reduce__()


def test_load_arrays_neither_runs_code_nor_exhausts_memory(tmp_path):
    nested = [0]
    for _ in range(40):
        nested = [nested, nested]
    for boxes in (
        PickledCall(os.mkdir, (str(tmp_path / "ran"),)),
        PickledCall(np.ndarray, ((10**6, 10**6),)),
        nested,
    ):
        (tmp_path / "a.pkl").write_bytes(pickle.dumps({"boxes": [boxes], "indexes": [5]}))
        with pytest.raises(WsodError, match="cannot be read as proposals"):
            read_proposals(tmp_path / "a.pkl")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("export_format", ["pickle", "parquet"])
def test_exported_proposals_import_with_equal_recall(wsrpn_finished, wsrpn_project, tmp_path, export_format):
    source = wsrpn_finished.run_dir / "p2"
    if export_format == "pickle":
        source = tmp_path / "pickles"
        export_run(Run(wsrpn_finished.run_dir), "proposals-pkl", source)
    run = wsrpn_project.with_overrides(
        nodes={"p2": {"kind": "imported", "files": [str(source)]}}
    ).run_in_process()
    assert run.metrics["recall"]["p2"] == Run(wsrpn_finished.run_dir).metrics["recall"]["p2"]
    with pytest.raises(WsodError, match="imported proposals"):
        Detector.load(run.directory / "model")(run.image("test0000"))


@pytest.mark.parametrize("coordinates", ["10,20,30,50", "0.1,0.1,0.3,0.25"])
def test_imported_reads_pixels_and_fractions(tmp_path, coordinates):
    (tmp_path / "a.csv").write_text(f"image_id,x1,y1,x2,y2\na.jpg,{coordinates}\n")
    image = ImageInputs(LazyImage(Image.new("RGB", (100, 200)), image_id="a.jpg"), {}, {}.get)
    proposals = Imported(kind="imported", files=[tmp_path / "a.csv"]).compute(image)
    np.testing.assert_allclose(proposals.xyxy, [BOX], rtol=1e-6)


def test_export_writes_a_numpy_1_pickle_for_each_split(finished_project, tmp_path):
    export_run(Run(finished_project.run_dir), "proposals-pkl", tmp_path / "p.pkl")
    for split, images in Run(finished_project.run_dir).images.groupby("split"):
        content = (tmp_path / f"p_{split}.pkl").read_bytes()
        assert pickle.loads(content)["image_ids"] == list(images.image_id)
        assert b"numpy._core" not in content


@pytest.mark.parametrize(
    ("image_ids", "indexes"),
    [(["000005", "2008_000001"], [5, 2008000001]), (["7", "b"], [1, 2]), (["07", "7"], [1, 2])],
)
def test_make_pickle_indexes_returns_coco_image_ids(image_ids, indexes):
    assert list(make_pickle_indexes(image_ids).values()) == indexes


@pytest.mark.parametrize(
    ("name", "image_id"),
    [
        ("C:\\data\\cats\\A.JPG", "cats/a.jpg"),
        ("a.jpg", "cats/a.jpg"),
        ("cats/a", "cats/a.jpg"),
        ("JPEGImages/000005.jpg", "000005"),
        ("'-a.jpg", "-a.jpg"),
    ],
)
def test_proposal_files_match_names_as_the_readers_do(tmp_path, name, image_id):
    (tmp_path / "a.csv").write_text(f"image,x,y,w,h\n{name},10,20,20,30\nother.jpg,0,0,1,1\n")
    assert read_proposals(tmp_path / "a.csv", image_id) == [BOX]


@pytest.mark.parametrize("name", ["dogs/a.jpg", "cats/a.png"])
def test_proposal_files_do_not_match_another_image(tmp_path, name):
    (tmp_path / "a.csv").write_text(f"image,x1,y1,x2,y2\n{name},10,20,30,50\n")
    with pytest.raises(WsodError, match="no proposals for the image"):
        read_proposals(tmp_path / "a.csv", "cats/a.jpg")
