from wsod.artifacts.digests import compute_digest
from wsod.engine.sharding import ShardCounts, assign_shards
from wsod.values import ImageRecord


def make_images(count, source="a"):
    return [ImageRecord(str(i), "", "train", 1, 1, compute_digest(source, i)) for i in range(count)]


def select_saved_count(images, record):
    counts = ShardCounts(record)
    count = counts.select_count(images)
    counts.save()
    return count


def test_shard_count_is_stable_until_a_dataset_outgrows_it(tmp_path):
    record = tmp_path / "counts.json"
    assert [select_saved_count(make_images(n), record) for n in (100, 101, 5000, 50)] == [2, 2, 2, 2]
    assert select_saved_count(make_images(5000, source="b"), record) == 4
    assert select_saved_count(make_images(40_000), record) == 32


def test_added_image_renames_one_shard():
    before = assign_shards(make_images(200), 8)
    after = assign_shards(make_images(201), 8)
    assert len(before) == 8
    assert len(before.keys() - after.keys()) == 1
