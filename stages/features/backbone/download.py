"""Locate or download a backbone's pretrained weights, so that cache keys can hash their content."""

from pathlib import Path

from wsod.errors import WsodError, suggest_closest
from wsod.runtime.hub import download_hub_file
from wsod.runtime.progress import log

HUB_FILE = "model.safetensors"
# The commits of the presets' backbones. Any other repository follows its main branch.
PINNED_REVISIONS = {
    "timm/vit_small_patch14_reg4_dinov2.lvd142m": "c04b5193082a8d5b0c4856c7937384a48136c5de",
    "timm/mobilenetv4_conv_small.e2400_r224_in1k": "331fb803779522b685cf942e15f914fb6741c1eb",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}


def fetch_weights(setting_key: str, model_name: str) -> Path:
    """Return the weights file in the Hugging Face cache, downloading it if it is missing.

    Args:
        setting_key: The backbone node's key in the settings, for error messages.
        model_name: The timm model.
    """
    return _find_cached_file(f"timm/{model_name}", HUB_FILE) or _download_weights(setting_key, model_name)


def _find_cached_file(repository: str, filename: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        cached_path = try_to_load_from_cache(repository, filename, revision=PINNED_REVISIONS.get(repository))
    except ValueError:  # `repository` is not a valid repository ID.
        return None
    return Path(cached_path) if isinstance(cached_path, str) else None


def _download_weights(setting_key: str, model_name: str) -> Path:
    import timm

    pretrained_names = timm.list_pretrained()
    if not any(model_name in (name, name.partition(".")[0]) for name in pretrained_names):
        suggestion = suggest_closest(model_name, pretrained_names)
        raise WsodError(f"{setting_key}.name: timm has no pretrained model '{model_name}'. {suggestion}")
    pretrained_config = timm.get_pretrained_cfg(model_name)
    assert pretrained_config
    repository = pretrained_config.hf_hub_id
    if not repository:
        raise WsodError(
            f"{setting_key}.name: the weights of {model_name} are not on huggingface.co. "
            f"Download them from {pretrained_config.url}, and set {setting_key}.weights to the file."
        )
    filename = pretrained_config.hf_hub_filename or HUB_FILE
    if cached_path := _find_cached_file(repository, filename):
        return cached_path
    log.info(f"Downloading {repository} from huggingface.co")
    try:
        return download_hub_file(repository, filename, PINNED_REVISIONS.get(repository))
    except Exception as error:  # The client's exceptions share no base class.
        reason = str(error).strip().splitlines()[0]
        raise WsodError(
            f"{setting_key}.name: {repository} could not be downloaded: {reason} "
            f"Without a network, set {setting_key}.weights to a local file."
        ) from None
