import numpy as np
import pytest

from wsod.artifacts import arrays, box_tables, tables
from wsod.artifacts.directories import BOX_TABLE_FILE, atomic_directory, is_complete, read_json
from wsod.artifacts.shards import ShardReaders
from wsod.errors import WsodError
from wsod.values import Boxes, EdgeMap, FeatureMap

IMAGE_IDS = list("abcde")


def test_edge_store_round_trips_and_detects_a_missing_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "EDGE_MAPS_PER_FILE", 2)
    rng = np.random.default_rng(0)
    maps = [EdgeMap(*rng.integers(256, size=(2, 32, side), dtype=np.uint8)) for side in (64, 32, 32, 64, 32)]
    arrays.write_edges(tmp_path, IMAGE_IDS, maps, 64)
    for index, expected in enumerate(maps):
        np.testing.assert_equal(vars(arrays.EdgeReader(tmp_path)[index]), vars(expected))

    (tmp_path / "maps.zarr/edges/c/1/0/0").unlink()
    with pytest.raises(WsodError, match="damaged.*rm -r"):
        ShardReaders().read_value(tmp_path, "edges", 2)


def test_feature_store_round_trips_across_files(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "FEATURE_CHUNK_SIZE", 16)
    monkeypatch.setattr(arrays, "FEATURE_FILE_SIZE", 64)
    rng = np.random.default_rng(0)

    def make_view(side, flipped):
        last, earlier, response = (
            rng.random(shape).astype("f2") for shape in [(side, 2, 3)] * 2 + [(4, side)]
        )
        return FeatureMap(last, (earlier,), (response,), flipped)

    images = [[make_view(side, False), make_view(side + 1, True)] for side in (1, 9, 2, 1, 4)]
    arrays.write_features(tmp_path, IMAGE_IDS, images)
    for index, views in enumerate(images):
        np.testing.assert_equal(
            list(map(vars, arrays.FeatureReader(tmp_path)[index])), list(map(vars, views))
        )


@pytest.mark.parametrize("row_group_size, group_count", [(1, 3), (3, 2), (100, 1)])
def test_box_table_round_trips_with_any_row_group_size(tmp_path, monkeypatch, row_group_size, group_count):
    monkeypatch.setattr(box_tables, "ROW_GROUP_SIZE", row_group_size)
    boxes = Boxes(np.arange(8, dtype="f4").reshape(2, 4), np.array([2, 1], "f4"), np.array(["NA", "é"]))
    values = [boxes[:0], boxes, boxes[:0], boxes[1:], boxes, boxes[:0]]
    box_tables.write_boxes(tmp_path, list("abcdef"), values, tables.DETECTIONS_SCHEMA)
    reader = box_tables.BoxReader(tmp_path)
    file = tables.open_table(tmp_path / BOX_TABLE_FILE)
    assert file.num_row_groups == group_count
    assert file.read()["image_id"].to_pylist() == list("bbdee")
    for index in (4, 0, 1, 5, 3, 2, 1):
        np.testing.assert_equal(vars(reader[index]), vars(values[index]))


def test_atomic_directory_leaves_nothing_on_failure(tmp_path):
    with pytest.raises(ZeroDivisionError), atomic_directory(tmp_path / "artifact") as directory:
        (directory / "half").touch()
        raise ZeroDivisionError
    assert not is_complete(tmp_path / "artifact") and not list(tmp_path.iterdir())


def test_read_json_rejects_a_newer_format_version(tmp_path):
    (tmp_path / "model.json").write_text('{"format_version": 99}')
    with pytest.raises(WsodError, match="format version 99.*Upgrade wsod"):
        read_json(tmp_path / "model.json")


def test_shard_reader_detects_a_flipped_bit(tmp_path):
    boxes = Boxes.unscored(np.random.default_rng(0).random((500, 4)))
    box_tables.write_boxes(tmp_path, ["a"], [boxes], tables.PROPOSALS_SCHEMA)
    content = bytearray((tmp_path / BOX_TABLE_FILE).read_bytes())
    content[1000] ^= 1
    (tmp_path / BOX_TABLE_FILE).write_bytes(content)
    with pytest.raises(WsodError, match="damaged"):
        ShardReaders().read_value(tmp_path, "proposals", 0)


def test_iter_class_batches_never_splits_a_class(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "ROWS_PER_BATCH", 8)
    boxes = Boxes(np.zeros((6, 4), "f4"), np.arange(6, dtype="f4"), np.array(list("aaabcd")))
    box_tables.write_boxes(tmp_path, IMAGE_IDS, [boxes] * 5, tables.DETECTIONS_SCHEMA)
    groups = [
        "".join(sorted(batch["label"].to_pylist()))
        for batch in tables.iter_class_batches(tmp_path / BOX_TABLE_FILE)
    ]
    assert groups == ["a" * 15, "b" * 5, "c" * 5 + "d" * 5]


def test_iter_class_batches_yields_one_batch_for_an_empty_table(tmp_path):
    box_tables.write_boxes(tmp_path, [], [], tables.DETECTIONS_SCHEMA)
    assert [len(batch) for batch in tables.iter_class_batches(tmp_path / BOX_TABLE_FILE)] == [0]


def test_write_boxes_rejects_fewer_values_than_images(tmp_path):
    with pytest.raises(ValueError, match="shorter"):
        box_tables.write_boxes(tmp_path, IMAGE_IDS, [Boxes.none()], tables.DETECTIONS_SCHEMA)
