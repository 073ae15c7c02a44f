"""Recognize split names, and select the splits to train and test on."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection
from functools import lru_cache

from wsod.config.schema import Config
from wsod.data.annotations.records import UNTAGGED, Dataset
from wsod.errors import WsodError, suggest_closest
from wsod.runtime.text import pluralize

SPLIT_ALIASES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    "trainval": "trainval",
}
# train, Valid, val2017, test_images, seg_train, obj_train_data
SPLIT_DIRECTORY_PATTERN = re.compile(
    rf"(?:(?:seg|obj|images?|imgs?)[ _-])?({'|'.join(SPLIT_ALIASES)})"
    r"[ _-]?(?:set|split|images?|imgs?|data|jpe?g|png)?[\d_]*"
)
UNTAGGED_NAME_PATTERN = re.compile(
    r"[\W_]*(un|not?[ _-]?)(labell?ed|labels?|tagged|sorted|classified|annotated|reviewed)([ _-].*)?"
    r"|[\W_]*(to[ _-]?(label|tag|sort|review|do|predict)|inbox|incoming|new[ _-](photos|images))"
    r"|(seg_)?pred(ict)?|single_prediction"
)


def normalize_split_name(name: str) -> str:
    """Return the canonical form of the split `name`, or `name` itself if it is unknown."""
    if UNTAGGED_NAME_PATTERN.fullmatch(name.lower()):
        return UNTAGGED
    return SPLIT_ALIASES.get(name.lower(), name)


@lru_cache(maxsize=2**16)
def infer_split_from_directory(directory: str) -> str | None:
    """Return the split that a component of the relative path `directory` names, if any does."""
    matches = (SPLIT_DIRECTORY_PATTERN.fullmatch(part) for part in directory.lower().split("/"))
    return next((SPLIT_ALIASES[match[1]] for match in matches if match), None)


def infer_split_from_file(relative_path: str) -> str | None:
    """Return the split in the directory of `relative_path`, or in its name (as in instances_val2017.json)."""
    directory, _, name = relative_path.rpartition("/")
    splits = {SPLIT_ALIASES[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_ALIASES}
    return infer_split_from_directory(directory) or (splits.pop() if len(splits) == 1 else None)


def select_splits(available: Collection[str], config: Config) -> tuple[list[str], list[str]]:
    """Select the splits to train and test on.

    Args:
        available: The dataset's split names.
        config: Its `train_split` and `test_split` override the defaults.

    Returns:
        The training splits and the test splits. Without test splits, a holdout is needed.
    """
    train = _parse_split_setting("train_split", config.train_split, available)
    test = _parse_split_setting("test_split", config.test_split, available)
    if not test and (train or {"train", "trainval"} & set(available)):
        used_for_training = {*train, "val"} if "trainval" in train else set(train)
        test = [name for name in ("test", "val") if name in available and name not in used_for_training][:1]
    if not train:
        if "trainval" in available and not {"train", "val", "trainval"} & set(test):
            defaults = ["trainval"]
        else:
            defaults = ["train", "val"] if test else ["train", "val", "test"]
        train = [name for name in defaults if name in available and name not in test]
    if available and not train:
        raise WsodError(f"train_split: name the split to train on. {suggest_closest('train', available)}")
    return train, test


def _parse_split_setting(setting: str, value: str | None, available: Collection[str]) -> list[str]:
    if not value:
        return []
    names = [name if name in available else normalize_split_name(name) for name in value.split("+")]
    for name in names:
        if name not in available:
            raise WsodError(f"{setting}: the data has no split '{name}'. {suggest_closest(name, available)}")
    return names


def assign_splits(dataset: Dataset, config: Config) -> None:
    """Reduce `dataset` to the untagged images and the splits of `config`, relabeled "train" or "test"."""
    if not dataset.splits_chosen:
        _keep_selected_splits(dataset, config)
    tagged = [example for example in dataset.annotations.values() if example.split != UNTAGGED]
    if config.holdout and not any(example.split == "test" for example in tagged):
        dataset.has_random_holdout = True
        dataset.notes.append(f"The data has no split to test on, so {config.holdout:.0%} is held out.")
        for example in tagged:
            example.split = "test" if compute_holdout_hash(example.image_id) < config.holdout else "train"


def _keep_selected_splits(dataset: Dataset, config: Config) -> None:
    examples = dataset.annotations
    image_counts = Counter(
        example.split or "train" for example in examples.values() if example.split != UNTAGGED
    )
    train, test = select_splits(image_counts, config)
    if overlap := set(train) & set(test):
        raise WsodError(f"train_split and test_split both name {overlap.pop()}.")
    roles = dict.fromkeys(train, "train") | dict.fromkeys(test, "test") | {UNTAGGED: UNTAGGED}
    if test:
        dataset.notes.append(f"Training on {'+'.join(train)}, testing on {'+'.join(test)}.")
    for split in sorted(image_counts.keys() - roles.keys()):
        dataset.notes.append(f"The split {split} ({pluralize(image_counts[split], 'image')}) is not used.")
    for image_id, example in list(examples.items()):
        example.split = roles.get(example.split or "train")
        if example.split is None:
            dataset.excluded_images.append(examples.pop(image_id).path)


def compute_holdout_hash(image_id: str) -> float:
    """Return a value in [0, 1). `image_id` is drawn as a test image if it is below `holdout`."""
    return hash_to_unit_interval(f"holdout {image_id}")


def hash_to_unit_interval(text: str) -> float:
    """Map `text` deterministically and uniformly to [0, 1)."""
    return int.from_bytes(hashlib.sha256(text.encode(errors="surrogateescape")).digest()[:6]) / 2**48
