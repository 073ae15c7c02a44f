"""Read ImageNet detection: Data/DET/, Annotations/DET/ and the image lists in ImageSets/DET/."""

from pathlib import Path

from wsod.config.schema import Config
from wsod.data.annotations.catalog import FileCatalog
from wsod.data.annotations.readers.voc import add_annotation, iter_split_images
from wsod.data.annotations.records import Dataset
from wsod.data.dataset.splits import hash_to_unit_interval
from wsod.data.files import read_lines
from wsod.errors import WsodError

TITLE = "ImageNet detection"
MAX_IMAGES_PER_CLASS = 1000
TRAIN_1K = "train_1k"


def read_datasets(catalog: FileCatalog, config: Config) -> list[Dataset]:
    """Read the splits that `config` selects from the first ImageNet directory in `catalog`."""
    roots = {
        path.parents[2]
        for path in catalog.find_unclaimed_files(".txt")
        if "/ImageSets/DET/" in path.as_posix()
    }
    if not roots:
        return []
    root = min(roots)
    files = [
        path
        for path in catalog.find_unclaimed_files(".xml", ".txt")
        if path.as_posix().startswith(f"{root.as_posix()}/")
    ]
    dataset = catalog.create_source(TITLE, files)
    list_directory = root / "ImageSets" / "DET"
    lists = {TRAIN_1K: list_directory} | {path.stem: path for path in list_directory.glob("[!.]*.txt")}
    if not (config.train_split and config.test_split) and not {"val1", "val2"} <= lists.keys():
        raise WsodError(
            f"{list_directory} needs val1.txt and val2.txt, the halves of val that R-CNN published."
        )
    splits = {
        "train_split": config.train_split or f"{TRAIN_1K}+val1",
        "test_split": config.test_split or "val2",
    }
    for image_id, split in iter_split_images(lists, _read_ids, config.model_copy(update=splits), dataset):
        with dataset.collect_errors(list_directory):
            path = catalog.resolve_image(image_id, root / "Data" / "DET")
            annotation = dataset.get_or_add_image(image_id, path, split)
            xml_path = root / "Annotations" / path.relative_to(root / "Data").with_suffix(".xml")
            if xml_path.exists():  # an image with no object has no XML file
                with dataset.collect_errors(xml_path):
                    add_annotation(annotation, xml_path, catalog.parse_cached)
    return [dataset]


def _read_ids(path: Path) -> list[str]:
    """Read the ids in the list `path` or, for a directory, up to 1,000 positives of each train_N.txt."""
    if path.is_file():
        return [line.split()[0] for line in read_lines(path)]
    image_ids = []
    for class_list in sorted(path.glob("train_[0-9]*.txt")):
        positives = [row[0] for row in map(str.split, read_lines(class_list)) if row[1:] in ([], ["1"])]
        image_ids += sorted(positives, key=hash_to_unit_interval)[:MAX_IMAGES_PER_CLASS]
    return image_ids
