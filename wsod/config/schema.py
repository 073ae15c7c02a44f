"""The top-level settings of a run."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from wsod.config.reader import ReaderSettings
from wsod.config.settings import Count, Settings, parse_null
from wsod.runtime.devices import Device

CACHE_DIRECTORY = "cache"
DEMO_DATASET = "demo"
ALL_BOXES = "all"
BUILT_IN_DATASETS = (DEMO_DATASET, "voc2007", "voc2012")


def _validate_run_name(name: str) -> str:
    has_valid_characters = all(character.isalnum() or character in "._-" for character in name)
    if name == CACHE_DIRECTORY or not name[:1].isalnum() or not has_valid_characters:
        raise ValueError(f"'{name}' cannot name a run: use letters, digits, . _ and -, and not 'cache'.")
    return name


def _wrap_in_list(patterns: object) -> list[object]:
    """Return `patterns` as a list. Integers become strings, since YAML parses a name such as 2024 as one."""
    values = patterns if isinstance(patterns, list | tuple) else [patterns]
    return [str(value) if isinstance(value, int) else value for value in values]


class DemoSettings(Settings):
    seed: Annotated[int, Field(ge=0)] = 0
    """The random seed of the synthetic images."""
    train_images: Count = 160
    """The number of synthetic training images."""
    test_images: Count = 60
    """The number of synthetic test images."""


class Config(Settings):
    data: Annotated[str, Field(min_length=1)] = DEMO_DATASET
    """The dataset path, `demo` for the built-in synthetic images, or `voc2007` or `voc2012` to download."""
    boxes: Annotated[str, Field(min_length=1)] | None = None
    """A file of box annotations to train on, or `all` for the dataset's. If null, training reads no box."""
    preset: str = "fast"
    """A preset's name, or the path of a preset file."""
    name: Annotated[str, AfterValidator(_validate_run_name)] | None = None
    """The name of the run directory in `out`. If null, the preset's name."""
    out: Path = Path("results")
    """The output directory, which holds the runs and their shared cache."""
    overwrite: bool = False
    """Replace an existing run of the same name that was trained on different data."""
    train_split: str | None = None
    """The training split; join several with `+`. If null, all training splits other than `test_split`."""
    test_split: str | None = None
    """The test split. If null, `test`, else `val`, else a `holdout` fraction of the images."""
    holdout: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The fraction of images held out if the dataset has no test split. `out` stores the assignment."""
    unchecked: dict[str, Annotated[list[str], BeforeValidator(_wrap_in_list)]] = {}
    """Per class, glob patterns of the image ids that were not labeled for it: `unchecked.fox=batch1`."""
    skip_bad_images: bool = False
    """Skip missing or unreadable images instead of failing."""
    max_train_images: Count | None = None
    """The maximum number of training images, sampled by a hash of their ids."""
    max_test_images: Count | None = None
    """The maximum number of test images, sampled by a hash of their ids."""
    seed: Annotated[int, Field(ge=0)] = 0
    """The random seed of every node that trains."""
    device: Device = "auto"
    """The compute device. `auto` uses an NVIDIA GPU if one is available, and `mps` Apple's GPU."""
    shards: Annotated[int, Field(ge=1, le=1024)] | None = None
    """The number of jobs for each per-image node. If null, it is derived from the dataset size and stored."""
    ap: Literal["11-point", "area"] = "11-point"
    """The AP interpolation of `map`: `11-point` as in VOC 2007, or `area` as in VOC 2010 and later."""
    reader: ReaderSettings = ReaderSettings()
    demo: DemoSettings = DemoSettings()
    every: dict[str, dict[str, Any]] = {}
    """Settings for every node of a kind: `every.region_head.train.steps`."""
    nodes: dict[str, Annotated[dict[str, Any] | None, BeforeValidator(parse_null)]] = {}
    """Settings for one node: `nodes.p2.count`. A new name adds a node, and null removes one."""
