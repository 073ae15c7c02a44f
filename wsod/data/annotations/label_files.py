"""Pair per-image label files, such as YOLO's and VOC's, with their images."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from wsod.data.annotations.catalog import (
    MASK_DIRECTORY_PATTERN,
    FileCatalog,
    get_basename,
    get_distinctive_parts,
)

LabelFilePairs = dict[Path, list[Path]]  # label file → candidate images


def pair_label_files(catalog: FileCatalog, label_files: Sequence[Path]) -> LabelFilePairs:
    """Match `label_files` by stem to the images of `catalog`: labels/train/a.txt to images/train/a.jpg."""
    label_directories = {get_distinctive_parts(catalog.get_relative_directory(path)) for path in label_files}
    pairs = {path: _find_paired_images(catalog, path, label_directories) for path in label_files}
    if catalog.is_for_run or not all(pairs.values()):
        exported = catalog.match_export_names([path.stem for path in label_files])
        pairs |= {path: [exported[path.stem]] for path in label_files if path.stem in exported}
    return pairs


def _find_paired_images(
    catalog: FileCatalog, label_file: Path, label_directories: set[tuple[str, ...]]
) -> list[Path]:
    stem = label_file.stem
    label_directory = catalog.get_relative_directory(label_file)
    label_parts = set(get_distinctive_parts(label_directory))
    images_by_rank = defaultdict(list)
    for image in catalog.find_images_by_name(stem) or catalog.find_images_by_name(get_basename(stem)):
        image_directory = catalog.get_relative_directory(image)
        ordered_parts = get_distinctive_parts(image_directory)
        image_parts = set(ordered_parts)
        is_consistent = label_parts <= image_parts or label_parts >= image_parts
        if is_consistent or ordered_parts not in label_directories:
            is_sibling = image_directory == label_directory
            is_original = not MASK_DIRECTORY_PATTERN.search(image_directory)
            common_count = len(label_parts & image_parts)
            extra_count = len(image_parts - label_parts)
            is_parallel = image_directory == label_directory.replace("labels", "images")
            images_by_rank[is_sibling, is_original, common_count, -extra_count, is_parallel].append(image)
    if images_by_rank:
        return images_by_rank[max(images_by_rank)]
    return catalog.find_previous_images(stem)


def split_label_sets(pairs: LabelFilePairs) -> list[LabelFilePairs]:
    """Partition `pairs` into sources. Directories that label the same image, as labels_old/ does, differ."""
    pairs_by_directory: dict[Path, LabelFilePairs] = defaultdict(dict)
    for path, images in pairs.items():
        pairs_by_directory[path.parent][path] = images
    label_sets: list[tuple[LabelFilePairs, set[Path]]] = []
    for directory_pairs in pairs_by_directory.values():
        labeled_images = {images[0] for images in directory_pairs.values() if len(images) == 1}
        for set_pairs, set_images in label_sets:
            if labeled_images.isdisjoint(set_images):
                set_pairs.update(directory_pairs)
                set_images.update(labeled_images)
                break
        else:
            label_sets.append((directory_pairs, labeled_images))
    return [set_pairs for set_pairs, _ in label_sets]
