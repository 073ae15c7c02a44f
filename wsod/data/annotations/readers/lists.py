"""Read image lists, such as train.txt, which assign splits to the labels of another source."""

from contextlib import suppress
from pathlib import Path

from wsod.config.schema import Config
from wsod.data.annotations.catalog import FileCatalog
from wsod.data.annotations.records import Dataset, SourceStatus
from wsod.data.dataset.splits import infer_split_from_file
from wsod.data.files import read_lines
from wsod.errors import WsodError
from wsod.runtime.text import pluralize

TITLE = "a list of images"


def read_datasets(catalog: FileCatalog, _config: Config) -> list[Dataset]:
    """Read each unclaimed text file in `catalog` that is named after a split. `_config` is unused."""
    sources = []
    for path in catalog.find_unclaimed_files(".txt", ".list"):
        if catalog.find_images_by_name(path.stem):
            continue
        if split := infer_split_from_file(path.name):
            with suppress(WsodError):  # the file is later reported as unread
                sources.append(read_image_list(path, split, catalog))
    return [source for source in sources if source.annotations]


def read_image_list(path: Path, split: str, catalog: FileCatalog) -> Dataset:
    """Assign `split` to each image of `catalog` that a line of the file at `path` names."""
    source = catalog.create_source(TITLE, [path])
    source.status = SourceStatus.SPLITS_ONLY
    names = read_lines(path)
    if names and not catalog.match_name(names[0], path.parent).images:
        ends_with_integer = names[0].split()[-1].lstrip("-").isdigit()  # a class id or a presence flag
        if ends_with_integer:
            names = [line.split()[0] for line in names]
    unmatched = []
    for name, images in catalog.match_names(names, path.parent).items():
        try:
            catalog.get_or_add_image(source, catalog.require_single_image(images, name, split), split)
        except WsodError:
            unmatched.append(name)
    if unmatched:
        source.warnings.append(
            f"{source.name}: no single image matches {pluralize(len(unmatched), 'line')}, "
            f"such as '{unmatched[0]}'."
        )
    return source
