"""The holdout is stable, and near-duplicates never cross it."""

import random
import shutil
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image, ImageDraw, ImageOps, PngImagePlugin

from wsod.artifacts.digests import FileCache
from wsod.artifacts.directories import SHARD_INDEX_FILE, write_json
from wsod.artifacts.run_record import RunRecord
from wsod.artifacts.tables import IMAGES_SCHEMA, rows_to_table
from wsod.data.annotations.records import Dataset, ImageAnnotation
from wsod.data.dataset.leakage import resolve_splits
from wsod.data.dataset.scan import scan_dataset
from wsod.data.dataset.splits import compute_holdout_hash
from wsod.data.images import scene_matching
from wsod.data.images.keypoints import extract_scene_features, is_same_scene
from wsod.data.images.metadata import ImageMetadata
from wsod.data.images.near_duplicates import DuplicateGraph
from wsod.errors import WsodError
from wsod.graph.presets import load_config

SCENE_SIZE = (320, 240)
TRANSFORMS = {
    "shift": lambda image: image.crop((50, 30, 320, 240)),
    "crop": lambda image: image.crop((40, 30, 280, 210)).resize(SCENE_SIZE),
    "rotate": lambda image: image.rotate(20, Image.Resampling.BILINEAR).crop((30, 30, 290, 210)),
    "quarter_turn": lambda image: image.rotate(90, expand=True),
    "mirror": ImageOps.mirror,
}


def draw_scene(seed, size=SCENE_SIZE):
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", size, tuple(rng.integers(256, size=3).tolist()))
    for center in rng.random((60, 2)) * size:
        corners = center + rng.normal(0, size[0] / 14, (3, 2))
        ImageDraw.Draw(image).polygon(corners.ravel().tolist(), tuple(rng.integers(256, size=3).tolist()))
    return image


def save_image(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, compress_level=1)


def write_scenes(root, seeds, size=(36, 36)):
    for seed in seeds:
        save_image(draw_scene(seed, size), root / "data" / ("cat", "dog")[seed % 2] / f"{seed}.png")


def run_scan(root, save=True, **settings):
    config, _ = load_config({"data": str(root / "data"), "out": str(root / "out"), **settings})
    scan = scan_dataset(config, FileCache(root / "memo.json"))
    assert not scan.problems
    if save:
        scan.save_splits()
    return scan


def get_splits(scan, key="pixel_digest"):
    return {getattr(image, key): image.split for image in scan.images}


def find_image(scan, split):
    return next(example.path for example in scan.annotations if example.split == split)


def test_first_scan_draws_by_image_id_and_writes_only_when_saved(tmp_path):
    write_scenes(tmp_path, range(30))
    scan = run_scan(tmp_path, save=False)
    expected = {image.image_id for image in scan.images if compute_holdout_hash(image.image_id) < 0.2}
    assert expected and expected == {image.image_id for image in scan.images if image.split == "test"}
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("seed", range(2))
def test_split_survives_random_file_operations(tmp_path, seed):
    rng = random.Random(seed)
    write_scenes(tmp_path, range(24))
    assigned = get_splits(run_scan(tmp_path, holdout=0.4))
    for step in range(15):
        path = rng.choice(sorted((tmp_path / "data").rglob("*.png")))
        target = tmp_path / "data" / rng.choice(["cat", "dog"]) / f"step{step}.png"
        operation = rng.choice(["add", "remove", "restore", "move", "edit_metadata", "near_duplicate"])
        if operation in ("add", "restore"):
            save_image(draw_scene(100 + step if operation == "add" else step, (36, 36)), target)
        elif operation == "move":
            path.rename(target)
        elif operation == "near_duplicate":
            save_image(Image.open(path).point(lambda value: int(value * 0.9)), target)
        else:
            metadata = PngImagePlugin.PngInfo()
            metadata.add_text("Title", str(step))
            if operation == "edit_metadata":
                Image.open(path).save(target, pnginfo=metadata)
            path.unlink()
        scan = run_scan(tmp_path, holdout=0.4)
        for digest, split in get_splits(scan).items():
            assert assigned.setdefault(digest, split) == split, operation
        assert not any("near-duplicates of training" in warning for warning in scan.warnings)


def test_renamed_image_keeps_its_split_when_edited_in_place(tmp_path):
    write_scenes(tmp_path, range(20))
    path = find_image(run_scan(tmp_path), "test")
    names = (f"renamed{index}.png" for index in range(20))
    name = next(name for name in names if compute_holdout_hash(f"{path.parent.name}/{name}") > 0.2)
    path = path.rename(path.with_name(name))
    run_scan(tmp_path)
    Image.open(path).resize((30, 30)).save(path)
    assert get_splits(run_scan(tmp_path), "path")[str(path)] == "test"


def test_each_holdout_value_has_its_own_assignments(tmp_path):
    write_scenes(tmp_path, range(30))
    original = get_splits(run_scan(tmp_path))
    for path in list((tmp_path / "data").rglob("*.png")):
        path.rename(path.with_name(f"x{path.name}"))
    assert set(get_splits(run_scan(tmp_path, holdout=0)).values()) == {"train"}
    assert list(get_splits(run_scan(tmp_path, holdout=0.7)).values()).count("test") > 15
    assert get_splits(run_scan(tmp_path)) == original


def test_split_of_the_data_overrides_stored_assignments(tmp_path):
    write_scenes(tmp_path, range(20))
    run_scan(tmp_path)
    for label, split in (("cat", "train"), ("dog", "test")):
        shutil.move(tmp_path / "data" / label, tmp_path / "data" / split / "pet")
    assert all(image.image_id.startswith(image.split) for image in run_scan(tmp_path).images)


@pytest.mark.parametrize("has_cache", [True, False])
def test_run_without_splits_file_keeps_its_sides(tmp_path, has_cache):
    write_scenes(tmp_path, range(20))
    images = pd.DataFrame(run_scan(tmp_path, save=False).images)
    images["split"] = images["split"].map({"train": "test", "test": "train"})
    run_directory = tmp_path / "out" / "old"
    RunRecord(artifacts=["cache/shard"]).write(run_directory)
    images[["image_id", "path", "split", "width", "height"]].to_parquet(run_directory / "images.parquet")
    (run_directory / "config.yaml").write_text(yaml.safe_dump({"holdout": 0.2}))
    if has_cache:
        index = {"image_ids": list(images["image_id"]), "digests": list(images["digest"])}
        write_json(tmp_path / "out/cache/shard" / SHARD_INDEX_FILE, index)
        (tmp_path / "data/cat").rename(tmp_path / "data/fox")
    expected = dict(zip(images["pixel_digest"], images["split"], strict=True))
    assert get_splits(run_scan(tmp_path)) == expected
    shutil.rmtree(run_directory)
    assert get_splits(run_scan(tmp_path)) == expected


def test_invalid_splits_file_names_the_line(tmp_path):
    write_scenes(tmp_path, range(8))
    run_scan(tmp_path)
    with (tmp_path / "out/splits.csv").open("a") as file:
        file.write("a.png,tset,0.2,1,2\n")
    with pytest.raises(WsodError, match=r"splits.csv, line 10.*tset"):
        run_scan(tmp_path)


def test_untagged_duplicates_of_test_images_are_left_out(tmp_path):
    write_scenes(tmp_path, range(8), SCENE_SIZE)
    first_scan = run_scan(tmp_path, holdout=0.4)
    untagged = tmp_path / "data/untagged"
    for split in ("train", "test"):
        path = find_image(first_scan, split)
        save_image(TRANSFORMS["mirror"](Image.open(path)), untagged / f"{split}-mirror.png")
        shutil.copy(path, untagged / f"{split}-copy.png")
    for path in (find_image(first_scan, "test"), None):
        scan = run_scan(tmp_path, holdout=0.4)
        untagged_names = {example.path.name for example in scan.annotations if example.split == "untagged"}
        assert untagged_names == {"train-copy.png", "train-mirror.png"}
        assert untagged / "test-mirror.png" in scan.excluded_images
        if path:  # the untagged copy is then a test image that has lost its tags
            path.unlink()


def test_transformed_copies_join_their_original(tmp_path):
    write_scenes(tmp_path, range(12), SCENE_SIZE)
    originals = run_scan(tmp_path, holdout=0.5).annotations
    expected = {}
    for original, (name, transform) in zip(originals[::2], TRANSFORMS.items(), strict=False):
        # Each name alone would draw the other side.
        image_ids = (f"cat/{name}{index}.png" for index in range(30))
        image_id = next(
            candidate
            for candidate in image_ids
            if (compute_holdout_hash(candidate) < 0.5) != (original.split == "test")
        )
        save_image(transform(Image.open(original.path)), tmp_path / "data" / image_id)
        expected[image_id] = original.split
    assert expected.items() <= get_splits(run_scan(tmp_path, holdout=0.5), "image_id").items()


def test_scan_reuses_the_cached_search_until_an_image_changes(tmp_path, monkeypatch):
    write_scenes(tmp_path, range(4), SCENE_SIZE)
    save_image(TRANSFORMS["mirror"](draw_scene(0)), tmp_path / "data/cat/mirror.png")
    config, _ = load_config({"data": str(tmp_path / "data"), "out": str(tmp_path / "out")})
    select_candidates = Mock(wraps=scene_matching._select_candidates)
    monkeypatch.setattr(scene_matching, "_select_candidates", select_candidates)
    for _ in range(2):
        file_cache = FileCache(tmp_path / "files.json")
        assert "2 images in 1 group" in "".join(scan_dataset(config, file_cache).notes)
        file_cache.save()
    assert select_candidates.call_count == 1
    save_image(draw_scene(9), tmp_path / "data/cat/mirror.png")
    assert "in 1 group" not in "".join(scan_dataset(config, file_cache).notes)


def test_verify_pairs_stops_after_consecutive_misses(monkeypatch):
    monkeypatch.setattr(scene_matching, "MAX_CONSECUTIVE_MISSES", 3)
    images = [ImageMetadata(100, 100, "", str(index), "", False) for index in range(10)]
    pairs = [[0, index] for index in range(1, 10)]

    def get_cached_result(key, _compute):
        return key.endswith((" 3", " 5", " 9"))

    assert scene_matching._verify_pairs(pairs, [], images, get_cached_result) == [[0, 3], [0, 5]]


@pytest.mark.parametrize("name", TRANSFORMS)
def test_is_same_scene_matches_a_transformed_jpeg(tmp_path, name):
    original = draw_scene(1)
    features = []
    for image in (original, TRANSFORMS[name](original)):
        enlarged = image.resize((3 * image.width, 3 * image.height))
        enlarged.save(tmp_path / "image.jpg")
        features.append(extract_scene_features(tmp_path / "image.jpg", max(enlarged.size)))
    assert is_same_scene(*features)


def test_is_same_scene_rejects_one_object_on_two_backgrounds(tmp_path):
    features = []
    for seed in (1, 2):
        image = draw_scene(seed)
        image.paste(draw_scene(3, (130, 110)), (90, 60))
        save_image(image, tmp_path / "image.png")
        features.append(extract_scene_features(tmp_path / "image.png", max(SCENE_SIZE)))
    assert is_same_scene(features[0], features[0])
    assert not is_same_scene(*features)


def test_resolve_splits_excludes_a_new_image_that_links_both_sides(tmp_path):
    fixed_splits = ["train", "test", None, None, None, "train", "train"]
    examples = [ImageAnnotation(str(index), tmp_path, "train", {"cat": None}) for index in range(7)]
    graph = DuplicateGraph(7, np.array([[0, 1, 1, 0], [2, 2, 3, 4]]), np.full(4, 10))
    dataset = Dataset("", has_random_holdout=True)
    is_included = resolve_splits(examples, fixed_splits, graph, dataset, 0.2)
    assert is_included == [True, True, False, True, True, True, True]
    assert [examples[index].split for index in (0, 1, 3, 4)] == ["train", "test", "test", "train"]
    assert "Left out 1 image" in dataset.notes[0] and not dataset.warnings


def test_label_components_joins_a_chain_of_edges():
    graph = DuplicateGraph(7, np.array([[5, 1, 3, 2], [3, 4, 4, 6]]), np.zeros(4))
    assert graph.label_components().tolist() == [0, 1, 2, 1, 1, 1, 2]


def test_images_table_marks_private_images(tmp_path):
    write_scenes(tmp_path, range(3))
    scan = run_scan(tmp_path, holdout=0)
    scan.annotations[1].is_private = True
    assert rows_to_table(IMAGES_SCHEMA, scan.build_table_rows()["images"])["private"].to_pylist() == [
        False,
        True,
        False,
    ]
