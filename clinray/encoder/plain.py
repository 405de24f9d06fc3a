"""Any other Hugging Face encoder, padded, through transformers."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from clinray.encoder.devices import to_device
from clinray.encoder.settings import Pooling
from clinray.runtime.privacy import keep_private


def encoder_class(config: Any) -> Any:
    """The class that builds the encoder alone, even from an encoder-decoder such as T5."""
    from transformers import AutoModel, AutoModelForTextEncoding

    return AutoModelForTextEncoding if config.is_encoder_decoder else AutoModel


class PlainEncoder(nn.Module):
    def __init__(self, config: dict[str, Any], pooling: Pooling) -> None:
        super().__init__()
        keep_private()
        from transformers import AutoConfig

        settings = AutoConfig.for_model(**config)
        self.model = encoder_class(settings).from_config(settings, dtype=torch.float32)
        self.padding = getattr(settings, "pad_token_id", None) or 0
        self.pooling = pooling

    def forward(self, ids: np.ndarray, lengths: np.ndarray) -> Tensor:
        real = np.arange(lengths.max()) < lengths[:, None]
        padded = np.full(real.shape, self.padding, np.int64)
        padded[real] = ids
        mask = to_device(real.astype(np.int64), self.model.device)
        output = self.model(input_ids=to_device(padded, self.model.device), attention_mask=mask)
        states = output.last_hidden_state.float()
        if self.pooling == "cls":
            return states[:, 0]
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
