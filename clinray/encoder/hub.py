"""Finding a pretrained encoder: in a folder, in the cache, or else on the Hugging Face hub."""

import os
from pathlib import Path

from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, locate
from clinray.runtime.privacy import keep_private
from clinray.runtime.progress import log

SMALL_FILES = ["config.json", "tokenizer*", "*tokens*.json", "vocab.*", "merges.txt", "*.model"]
# Older models, Bio_ClinicalBERT among them, have only the second kind.
WEIGHT_FILES = ["model*.safetensors*", "pytorch_model*.bin*"]


def find_encoder(name: str) -> Location:
    """The folder that holds `name`. The hub is contacted only if there is none yet."""
    if (folder := locate(name) if "://" in name else Path(name).expanduser()).is_dir():
        return folder
    if name.startswith((".", "~", os.sep)) or "://" in name:
        raise UserError(f"The encoder folder {name} does not exist. Check the path.")
    keep_private()
    try:
        return _cached(name) or _download(name)
    except Exception as error:  # the hub's errors share no base with its HTTP client's
        raise UserError(
            f"Cannot download the encoder '{name}' ({type(error).__name__}). Check its name, the "
            "connection to huggingface.co and, for a private model, HF_TOKEN. With no internet, "
            "copy the model's folder here and give its path as `encoder`."
        ) from None


def _cached(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json")
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    return folder if any(any(folder.glob(weights)) for weights in WEIGHT_FILES) else None


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    log.info("Downloading %s.", name)
    # The weights come last, so that a cache which has them has everything.
    snapshot_download(name, allow_patterns=SMALL_FILES)
    for weights in WEIGHT_FILES:
        folder = Path(snapshot_download(name, allow_patterns=weights))
        if any(folder.glob(weights)):
            break
    return folder
