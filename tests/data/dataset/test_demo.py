import numpy as np
import pandas as pd

from wsod.config.schema import DemoSettings
from wsod.data.dataset.demo import draw_scene
from wsod.metrics.corloc import compute_central_box_corloc


def test_draw_scene_is_deterministic_for_a_seed():
    first, again, other = (draw_scene(np.random.default_rng(seed))[0].tobytes() for seed in (1, 1, 2))
    assert first == again != other


def test_demo_scenes_vary_and_defeat_the_central_box_baseline():
    scenes = [draw_scene(np.random.default_rng([0, 0, seed])) for seed in range(DemoSettings().train_images)]
    assert {len(objects) for _, objects in scenes} == {0, 1, 2, 3}
    images = pd.DataFrame(
        [(index, *scene.size) for index, (scene, _) in enumerate(scenes)],
        columns=["image_id", "width", "height"],
    )
    ground_truth = pd.DataFrame(
        [(index, label, *box) for index, (_, objects) in enumerate(scenes) for label, box in objects],
        columns=["image_id", "label", "x1", "y1", "x2", "y2"],
    )
    assert ground_truth.label.nunique() == 5
    assert compute_central_box_corloc(images, ground_truth) < 8
