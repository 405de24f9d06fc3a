"""Turning a Hugging Face model into an encoder folder, which is all that workers need."""

import hashlib
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from clinray.encoder.bert import BertShape, from_transformers
from clinray.encoder.chunks import TOKENIZER
from clinray.encoder.hub import find_encoder
from clinray.encoder.network import WEIGHTS, save_weights
from clinray.encoder.plain import encoder_class
from clinray.encoder.settings import CONFIG, EncoderSettings
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, on_disk, written_on_disk
from clinray.runtime.privacy import keep_private

PROBE = "Sjögren's, HbA1c 7.5%"


def import_encoder(settings: EncoderSettings, folder: Location) -> str:
    """Write the encoder to `folder`, and return a fingerprint of it."""
    with on_disk(find_encoder(settings.encoder)) as source, written_on_disk(folder) as local:
        return _convert(settings, source, local)


def _convert(settings: EncoderSettings, source: Path, folder: Path) -> str:
    name = settings.encoder
    with loading(name):
        tokenizer, model = load_tokenizer(source), _load_model(source)
        prefix, suffix = _marks(tokenizer.backend_tokenizer)
    config = model.config
    shape = BertShape.of(config)
    limit = min(tokenizer.model_max_length, _positions(model))
    if (settings.chunk_tokens or 0) > limit:
        raise UserError(f"'{name}' reads at most {limit} tokens at once. Lower chunk_tokens.")
    described = {
        "chunk_tokens": settings.chunk_tokens or min(limit, settings.usual_chunk_tokens),
        "prefix": prefix,
        "suffix": suffix,
        # With no mark in front, the first token is just a word, and stands for nothing more.
        "pooling": settings.pooling if prefix else "mean",
        "width": config.hidden_size,
        "layers": config.num_hidden_layers,
        "bert": asdict(shape) if shape else None,
    }
    tokenizer.backend_tokenizer.save(str(folder / TOKENIZER), pretty=False)
    if shape:
        save_weights(from_transformers(model.state_dict()), folder / WEIGHTS)
    else:
        save_weights({f"model.{k}": v for k, v in model.state_dict().items()}, folder / WEIGHTS)
    # By what the tokenizer does and not by its file, which differs between releases.
    behaviour = [described, tokenizer.backend_tokenizer.encode(PROBE).ids]
    with (folder / WEIGHTS).open("rb") as weights:
        fingerprint = hashlib.file_digest(weights, "sha256")
    fingerprint.update(json.dumps(behaviour).encode())
    plain = None if shape else json.loads((source / "config.json").read_text())
    rest = {"precision": settings.precision, "transformers": plain}
    (folder / CONFIG).write_text(json.dumps({**described, **rest}, indent=2))
    return fingerprint.hexdigest()[:16]


@contextmanager
def loading(name: str) -> Iterator[None]:
    keep_private()
    from transformers import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # transformers has no error type of its own
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise UserError(
            f"Cannot load the encoder '{name}': {cause}\nIt must be a Hugging Face text encoder "
            "with its config.json, tokenizer files and weights. If it is one, fetch it again."
        ) from None
    finally:
        logging.set_verbosity(verbosity)


def _load_model(source: Path) -> Any:
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(source, trust_remote_code=False)
    model, found = encoder_class(config).from_pretrained(
        source, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    # transformers would fill these at random and carry on.
    if missing := sorted(key for key in found["missing_keys"] if "pooler" not in key):
        raise ValueError(f"its weights lack {missing[0]} and {len(missing) - 1} more.")
    return model


def load_tokenizer(source: Path) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    words = set(tokenizer.get_vocab()) - set(tokenizer.all_special_tokens)
    if not words:
        raise ValueError("it has no vocabulary.")
    # Unless told otherwise, transformers lower-cases for BERT, even if the model is cased.
    config = source / "tokenizer_config.json"
    told = config.exists() and "do_lower_case" in json.loads(config.read_text())
    capitalised = sum(word.isalpha() and word != word.lower() for word in words)
    if not told and getattr(tokenizer, "do_lower_case", False) and capitalised > len(words) / 100:
        return AutoTokenizer.from_pretrained(source, trust_remote_code=False, do_lower_case=False)
    return tokenizer


def _positions(model: Any) -> int:
    """RoBERTa and its kin count positions from just past the padding token's id."""
    padding = getattr(getattr(model, "embeddings", None), "padding_idx", None)
    unused = 0 if padding is None else padding + 1
    return getattr(model.config, "max_position_embeddings", sys.maxsize) - unused


def _marks(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The tokens that go before and after a text, such as [CLS] and [SEP]."""
    tokenizer.no_padding()
    encoded = tokenizer.encode("a")
    text = [i for i, special in enumerate(encoded.special_tokens_mask) if not special]
    return encoded.ids[: text[0]], encoded.ids[text[-1] + 1 :]
