"""Read VOC XML files that are beside the images or in their own directory, paired by stem."""

import re
from pathlib import Path

from wsod.config.schema import Config
from wsod.data.annotations.catalog import FileCatalog
from wsod.data.annotations.label_files import pair_label_files, split_label_sets
from wsod.data.annotations.readers.voc import add_annotation
from wsod.data.annotations.records import Dataset
from wsod.data.files import read_file_prefix

TITLE = "VOC XML, a file for each image"
ROOT_TAG_PATTERN = re.compile(rb"<(\w+:)?annotation[\s/>]")
SAMPLE_FILE_COUNT = 20


def read_datasets(catalog: FileCatalog, _config: Config) -> list[Dataset]:
    """Read each set of unclaimed VOC XML files in `catalog`. `_config` is unused."""
    pairs = pair_label_files(catalog, catalog.find_unclaimed_files(".xml"))
    paired_files = [path for path, images in pairs.items() if images]
    # Some cameras also write an XML sidecar for each image.
    are_paired_files_voc = any(map(_is_voc_file, paired_files[:SAMPLE_FILE_COUNT]))
    pairs = {
        path: images
        for path, images in pairs.items()
        if (images and are_paired_files_voc) or _is_voc_file(path)
    }
    sources = []
    for label_set in split_label_sets(pairs):
        source = catalog.create_source(TITLE, list(label_set))
        for path, images in label_set.items():
            with source.collect_errors(path):
                add_annotation(catalog.add_paired_image(source, path, images), path, catalog.parse_cached)
        sources.append(source)
    return sources


def _is_voc_file(path: Path) -> bool:
    return bool(ROOT_TAG_PATTERN.search(read_file_prefix(path)))
