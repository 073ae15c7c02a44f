"""Download PASCAL VOC from its official source.

This runs during planning, so it does not use torchvision's downloader, which would import torch.
"""

import hashlib
import http.client
import math
import os
import shutil
import tarfile
import tempfile
import urllib.request
from pathlib import Path

from wsod.errors import WsodError
from wsod.runtime.progress import log, track_progress

BASE_URL = "https://thor.robots.ox.ac.uk/pascal/VOC"
# The path and MD5 of each archive. VOC 2012's test labels are not public.
ARCHIVES = {
    "voc2007": {
        "voc2007/VOCtrainval_06-Nov-2007.tar": "c52e279531787c972589f7e41ab4ae64",
        "voc2007/VOCtest_06-Nov-2007.tar": "b6e924de25625d8de591ea690078ad9f",
    },
    "voc2012": {"voc2012/VOCtrainval_11-May-2012.tar": "6cd6e144f989b92b3379bac3b3de84fd"},
}
MEGABYTE = 10**6


def download_dataset(name: str) -> Path:
    """Return the directory of dataset `name` in the user's cache, downloading it atomically if needed."""
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "wsod")
    if not (cache_directory / name).exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_directory) as temp_directory:
            for path, expected_md5 in ARCHIVES[name].items():
                archive = Path(temp_directory, "archive.tar")
                _download_file(f"{BASE_URL}/{path}", expected_md5, archive)
                _extract_archive(archive, Path(temp_directory, name))
            Path(temp_directory, name).rename(cache_directory / name)
    return cache_directory / name


def _extract_archive(archive: Path, output_directory: Path) -> None:
    """Extract the regular files of `archive` into `output_directory`. Tar filters need Python 3.11.4."""
    with tarfile.open(archive) as tar:
        for member in tar:
            target = (output_directory / member.name).resolve()
            if not target.is_relative_to(output_directory.resolve()):
                raise WsodError(f"the archive member {member.name} lies outside the output directory.")
            if member.isfile() and (content := tar.extractfile(member)):
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file)


def _download_file(url: str, expected_md5: str, target: Path) -> None:
    log.info(f"downloading {url}")
    try:
        with urllib.request.urlopen(url, timeout=60) as response, target.open("wb") as file:
            for _ in track_progress(range(math.ceil((response.length or 0) / MEGABYTE)), "MB"):
                file.write(response.read(MEGABYTE))
            shutil.copyfileobj(response, file)  # all of it, if the server states no length
    except (OSError, http.client.HTTPException) as error:
        raise WsodError(f"{url} could not be downloaded: {error}. Unpack a copy and give its path.") from None
    with target.open("rb") as downloaded:
        md5 = hashlib.file_digest(downloaded, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if md5 != expected_md5:
        raise WsodError(f"{url} has the MD5 checksum {md5}, expected {expected_md5}. Try again.")
