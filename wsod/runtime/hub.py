"""Download files from the Hugging Face Hub."""

from pathlib import Path

MAX_TIMEOUT_SECONDS = 86_400


def download_hub_file(repository: str, filename: str, revision: str | None) -> Path:
    """Return the cached `filename` of `repository` at `revision`, downloading it if it is missing."""
    from huggingface_hub import constants, hf_hub_download

    # The client passes HF_HUB_ETAG_TIMEOUT to epoll, which overflows beyond 24 days.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    return Path(hf_hub_download(repository, filename, revision=revision))
