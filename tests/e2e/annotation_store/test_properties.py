"""Random sequences of user actions, checked against a model that knows each image by its pixels."""

import itertools
import random

import pandas as pd
import pytest

from tests.e2e.annotation_store.project import AnnotatedProject, CvatTask, write_noise_image

STEP_COUNT = 24
NAMES = [f"{label}/{stem}.jpg" for label in ("cat", "dog") for stem in "abcd"]
FIXED_NAMES = ["cat/fixed.jpg", "dog/fixed.jpg"]  # keep both classes in the data


class Simulation:
    """An image's pixels are identified by the seed that drew them."""

    def __init__(self, root, seed):
        self.random = random.Random(seed)
        names = [*FIXED_NAMES, *self.random.sample(NAMES, 4)]
        self.project = AnnotatedProject(root, names)
        self.seeds_on_disk = {name: index for index, name in enumerate(names)}
        self.counter = itertools.count(100)
        self.expected = {}  # seed → the newest box
        self.removed_seeds = []
        self.pending_tasks = []
        self.imported_paths = []
        self.rerun_project()
        self.annotate_image("cat/fixed.jpg")

    def make_box(self):
        """Return a unique box, so that a misapplied annotation fails the comparison."""
        return (self.random.choice(["cat", "dog"]), 1, 1, round(5.03 + next(self.counter) / 10, 2), 30)

    def choose_movable(self):
        return self.random.choice([name for name in self.seeds_on_disk if name in NAMES] or [None])

    def choose_free_name(self, predicate=lambda name: True):
        return self.random.choice(
            [name for name in NAMES if name not in self.seeds_on_disk and predicate(name)] or [None]
        )

    def annotate_image(self, name=None):
        name = name or self.random.choice(list(self.seeds_in_run))
        box = self.make_box()
        self.expected[self.seeds_in_run[name]] = box
        self.project.review_image(name, box)

    def move_image(self):
        if source := self.choose_movable():
            self.relocate_image(source, self.choose_free_name(lambda name: name[:3] != source[:3]))

    def rename_image(self):
        if source := self.choose_movable():
            self.relocate_image(source, self.choose_free_name(lambda name: name[:3] == source[:3]))

    def relocate_image(self, source, target):
        if target:
            (self.project.data / source).rename(self.project.data / target)
            self.seeds_on_disk[target] = self.seeds_on_disk.pop(source)

    def replace_image(self):
        name = self.random.choice(NAMES)
        self.removed_seeds += [self.seeds_on_disk[name]] if name in self.seeds_on_disk else []
        self.seeds_on_disk[name] = next(self.counter)
        write_noise_image(self.project.data / name, self.seeds_on_disk[name])

    def delete_image(self):
        if name := self.choose_movable():
            (self.project.data / name).unlink()
            self.removed_seeds.append(self.seeds_on_disk.pop(name))

    def export_task(self):
        self.rerun_project()
        self.pending_tasks.append((CvatTask(self.project.export_labels("cvat")), dict(self.seeds_in_run)))

    def import_task(self):
        if not self.pending_tasks:
            return
        task, exported_seeds = self.pending_tasks.pop(self.random.randrange(len(self.pending_tasks)))
        for name in self.random.sample(list(exported_seeds), 2):
            box = self.make_box()
            self.expected[exported_seeds[name]] = box
            task.draw_boxes(name, box)
        self.imported_paths.append(task.save_xml(self.project.root / f"task{next(self.counter)}.xml"))
        self.rerun_project(self.imported_paths[-1])

    def import_again(self):
        if self.imported_paths:
            self.rerun_project(self.random.choice(self.imported_paths))

    def rerun_project(self, boxes=None):
        trained = self.project.plan_run(boxes)
        self.seeds_in_run = dict(self.seeds_on_disk)
        assert trained.items() <= self.get_expected_boxes().items()
        return trained

    def get_expected_boxes(self):
        return {
            name: [self.expected[seed]] for name, seed in self.seeds_in_run.items() if seed in self.expected
        }


@pytest.mark.parametrize("seed", range(4))
def test_no_annotation_is_lost_or_applied_to_other_pixels(tmp_path, seed):
    simulation = Simulation(tmp_path, seed)
    actions = [
        "annotate_image",
        "move_image",
        "rename_image",
        "replace_image",
        "delete_image",
        "export_task",
        "import_task",
        "import_again",
        "rerun_project",
    ]
    for action in simulation.random.choices(actions, k=STEP_COUNT):
        getattr(simulation, action)()
        assert simulation.project.read_corrections() == simulation.get_expected_boxes(), action

    for image_seed in simulation.removed_seeds:
        simulation.seeds_on_disk[f"cat/restored{image_seed}.jpg"] = image_seed
        write_noise_image(simulation.project.data / f"cat/restored{image_seed}.jpg", image_seed)
    trained = simulation.rerun_project(simulation.project.table_path)
    assert trained == simulation.get_expected_boxes()
    assert len(trained) == len(simulation.expected)
    sources = pd.read_csv(simulation.project.export_labels("coco", queue=None) / "sources.csv")
    assert set(sources.query("source == 'user'")["image_id"]) == set(trained)
