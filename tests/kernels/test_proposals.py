from pathlib import Path

import cv2
import numpy as np
import pytest

from benchmarks.kernels.peers import compute_recall, run_opencv_edge_boxes
from benchmarks.kernels.scenes import make_outline_scene
from tests.kernels import reference
from tests.kernels.single_map import find_groups
from wsod.geometry import iou
from wsod.kernels import edge_boxes, edge_boxes_batch, sliding_windows, thin_edges

IMAGE_PATHS = Path(__file__).resolve().parents[3] / "shared/data/voc07-mini/VOC2007/JPEGImages"
# With this alpha the first step is under a pixel, so windows come back unrefined, each with its score.
UNREFINED = {"alpha": 0.999, "nms_iou": 1, "min_score": 0}


def noise(height, width, seed=0, density=0.3):
    random = np.random.default_rng(seed)
    edges = random.random((height, width), np.float32) * (random.random((height, width)) < density)
    return edges, random.uniform(0, 3.14, (height, width)).astype(np.float32)


def make_scorer(edges, orientation, edge_min=0.1, gamma=2.0, kappa=1.5):
    labels = find_groups(edges, orientation, edge_min).labels
    return reference.Scorer(edges, orientation, labels, edge_min, gamma, kappa)


def some_windows(edges, count, min_area=200):
    windows = sliding_windows(*edges.shape[::-1], min_area=min_area)
    return np.random.default_rng(0).permutation(windows)[:count]


def draw_square(side=40, start=30):
    edges, orientation = np.zeros((2, 100, 100), np.float32)
    span = slice(start, start + side)
    ends = [start, start + side - 1]
    edges[ends, span] = edges[span, ends] = 1
    orientation[ends, span] = np.pi / 2
    return edges, orientation


@pytest.mark.parametrize(
    "maps, settings",
    [
        (make_outline_scene(200, 150, 0)[:2], {}),
        (make_outline_scene(90, 220, 1)[:2], {"edge_min": 0.03, "gamma": 1.0, "kappa": 1.2}),
        (noise(60, 80), {}),
    ],
)
def test_edge_boxes_scores_match_the_reference(maps, settings):
    windows = some_windows(maps[0], 400, min_area=1000)
    expected = make_scorer(*maps, **settings)
    boxes, scores = edge_boxes(*maps, windows, **UNREFINED, **settings)
    results = dict(zip(map(tuple, boxes.tolist()), scores, strict=True))
    assert len(results) > 25
    assert set(results) <= set(map(tuple, windows.tolist()))
    for window in windows.tolist():
        assert results.get(tuple(window), 0) == pytest.approx(max(expected.score(window), 0), abs=5e-5)


def test_scores_are_close_to_the_published_definition_and_never_above_it():
    edges, orientation, _ = make_outline_scene(200, 150, 2)
    boxes, scores = edge_boxes(edges, orientation, max_boxes=300)
    expected = make_scorer(edges, orientation)
    published = np.array([expected.score(box, as_published=True) for box in boxes])
    assert (scores <= published + 5e-5).all()
    assert np.quantile(scores / published, 0.25) > 0.999
    assert (scores / published).mean() > 0.95


def test_edge_boxes_refinement_matches_the_reference():
    edges, orientation, _ = make_outline_scene(160, 130, 3)
    expected = make_scorer(edges, orientation)
    windows = [window for window in some_windows(edges, 1500) if (window[2:] - window[:2]).min() > 35][:40]
    refined = [expected.refine_box(window).tolist() for window in windows if expected.score(window) > 0.01]
    boxes, _ = edge_boxes(edges, orientation, windows, nms_iou=1)
    assert len(refined) > 10
    assert sorted(boxes.tolist()) == sorted(refined)
    assert any(box not in np.array(windows).tolist() for box in refined)


def test_contour_scores_only_while_it_is_enclosed():
    windows = [[29, 29, 71, 71], [30, 30, 70, 70], [0, 0, 20, 20], [50, 50, 50, 50]]
    boxes, scores = edge_boxes(*draw_square(), windows, **UNREFINED)
    assert boxes.tolist() == [[29, 29, 71, 71]]
    assert scores == pytest.approx([4 * 39 / 42**1.5], rel=1e-4)


def test_top_proposal_fits_a_square():
    boxes, _ = edge_boxes(*draw_square())
    assert iou(boxes[:1], np.array([[30, 30, 70, 70]]))[0, 0] > 0.8


def test_edge_boxes_respects_its_limits():
    edges, orientation, _ = make_outline_scene(200, 150, 4)
    boxes, scores = edge_boxes(edges, orientation, nms_iou=0.6, min_score=0.03)
    assert boxes.dtype == scores.dtype == np.float32
    assert len(boxes) > 20
    assert (np.diff(scores) <= 0).all()
    assert scores.min() > 0.03
    assert np.triu(iou(boxes, boxes), 1).max() <= 0.6 + 1e-6
    assert boxes.min() >= 0
    assert (boxes[:, 2:] <= [200, 150]).all()
    assert np.array_equal(
        edge_boxes(edges, orientation, nms_iou=0.6, min_score=0.03, max_boxes=7)[0], boxes[:7]
    )


def test_edge_boxes_refines_only_the_best_windows_without_changing_the_top_boxes(monkeypatch):
    edges, orientation, _ = make_outline_scene(300, 200, 4)
    settings = {"min_score": 0, "nms_iou": 1}
    all_boxes, _ = edge_boxes(edges, orientation, **settings)
    monkeypatch.setattr("wsod.kernels.proposals.MIN_REFINED_WINDOWS", 0)
    monkeypatch.setattr("wsod.kernels.proposals.REFINED_WINDOWS_PER_BOX", 0.05)
    boxes, _ = edge_boxes(edges, orientation, **settings)
    assert len(boxes) == 500 < len(all_boxes) / 2
    assert compute_recall([all_boxes[:20]], [boxes], 0.8) == 100
    # Stronger suppression leaves fewer boxes than `max_boxes`, so every window counts.
    assert len(edge_boxes(edges, orientation, min_score=0, nms_iou=0.89)[0]) > 500


def assert_like_opencv(maps):
    actual = [edge_boxes(*pair) for pair in maps]
    reference_result = [run_opencv_edge_boxes(*pair) for pair in maps]
    for first, second in ((actual, reference_result), (reference_result, actual)):
        assert compute_recall([boxes[:50] for boxes, _ in first], [boxes for boxes, _ in second], 0.75) > 93
    for (boxes, scores), (_, their_scores) in zip(actual, reference_result, strict=True):
        # OpenCV takes a pixel off each side's length and rounds its half down, which lifts small boxes.
        sides = boxes[:50, 2:] - boxes[:50, :2]
        lift = (sides.sum(axis=1) / 2 / ((sides - 1) // 2).sum(axis=1)) ** 1.5
        assert (scores[:50] * lift).mean() == pytest.approx(their_scores[:50].mean(), rel=0.1)
    return [boxes for boxes, _ in actual], [boxes for boxes, _ in reference_result]


def test_boxes_scores_and_recall_match_opencv():
    scenes = [make_outline_scene(320, 256, seed) for seed in range(6)]
    actual, reference_result = assert_like_opencv([scene[:2] for scene in scenes])
    objects = [scene[2] for scene in scenes]
    assert compute_recall(objects, actual, 0.5) >= compute_recall(objects, reference_result, 0.5) - 3 > 50


@pytest.mark.skipif(not IMAGE_PATHS.exists(), reason=f"needs the photos in {IMAGE_PATHS}")
def test_edge_boxes_matches_opencv_on_real_images():
    maps = []
    for path in sorted(IMAGE_PATHS.glob("*.jpg"))[:3]:
        grey = cv2.GaussianBlur(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE).astype(np.float32), (0, 0), 2)
        maps.append(thin_edges(np.hypot(*np.gradient(grey))))
    assert_like_opencv(maps)


@pytest.mark.parametrize("shape", [(0, 0), (0, 50), (1, 1), (1, 300), (20, 20), (100, 100)])
@pytest.mark.parametrize("level", [0, 1])
def test_empty_tiny_and_flat_maps_give_no_boxes(shape, level):
    boxes, scores = edge_boxes(np.full(shape, level), np.zeros(shape))
    assert boxes.shape == (0, 4)
    assert scores.shape == (0,)


def test_edge_boxes_is_translation_invariant():
    patch = noise(80, 80)
    windows = some_windows(np.empty((80, 80)), 300)
    huge = noise(2000, 2000, seed=1, density=0.05)
    for full, part in zip(huge, patch, strict=True):
        full[1890:1990, 1790:1890] = np.pad(part, 10)
    shift = [1800, 1900] * 2
    expected = edge_boxes(*patch, windows, **UNREFINED)
    results = edge_boxes(*huge, windows + shift, **UNREFINED)
    scores = dict(zip(map(tuple, (results[0] - shift).tolist()), results[1], strict=True))
    assert len(scores) > 100
    for box, score in zip(*expected, strict=True):
        assert scores.get(tuple(box.tolist()), 0) == pytest.approx(score, abs=5e-5)


def test_edge_boxes_does_not_depend_on_batches_or_threads(use_threads):
    maps = [make_outline_scene(300, 200, 5)[:2], np.zeros((2, 50, 50)), noise(70, 90)]
    use_threads(1)
    expected = [edge_boxes(*pair) for pair in maps]
    use_threads(3)
    for results in ([edge_boxes(*pair) for pair in maps], edge_boxes_batch(*zip(*maps, strict=True))):
        for item, other in zip(results, expected, strict=True):
            assert np.array_equal(item[0], other[0])
            assert np.array_equal(item[1], other[1])
    assert edge_boxes_batch([], [], []) == []


def test_edge_boxes_accepts_any_layout_and_dtype():
    edges, orientation = noise(60, 70)
    expected, _ = edge_boxes(edges, orientation)
    orientation.flags.writeable = False
    results, _ = edge_boxes(
        np.asfortranarray(edges, float), orientation, sliding_windows(70, 60).astype(float)
    )
    assert len(results)
    assert np.array_equal(results, expected)


@pytest.mark.parametrize(
    "name, value",
    [
        ("edges", np.zeros((100, 100, 1))),
        ("edges", np.full((100, 100), np.nan)),
        ("edges", np.full((100, 100), 255, np.uint8)),
        ("edges", np.zeros((100, 100), complex)),
        ("edges", None),
        ("orientation", np.zeros((100, 99))),
        ("orientation", np.full((100, 100), np.inf)),
        ("orientation", np.full((100, 100), 90)),
        ("orientation", np.full((100, 100), -1)),
        ("windows", [[0, 0, 101, 50]]),
        ("windows", [[0, -1, 50, 50]]),
        ("windows", [[60, 0, 50, 50]]),
        ("windows", [[0, 0, 2**32 + 50, 50]]),
        ("windows", [[0, 0, 50.5, 50]]),
        ("windows", [[0, 0, np.nan, 50]]),
        ("windows", [0, 0, 50, 50]),
        ("alpha", 1.0),
        ("nms_iou", 1.1),
        ("max_boxes", -1),
        ("min_score", np.nan),
        ("edge_min", "0.1"),
        ("gamma", 0),
        ("kappa", np.inf),
        ("device", "gpu"),
    ],
)
def test_edge_boxes_names_invalid_input(name, value):
    edges, orientation = draw_square()
    with pytest.raises((TypeError, ValueError), match=name):
        edge_boxes(**{"edges": edges, "orientation": orientation, name: value})


def test_edge_boxes_batch_refuses_unequal_lengths():
    with pytest.raises(ValueError, match="as many"):
        edge_boxes_batch([np.eye(3)], [])
