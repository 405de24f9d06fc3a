"""What the hardware at hand does best."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from clinray.runtime.cluster import holds_gpu
from clinray.runtime.errors import UserError


def best_device() -> torch.device:
    """Ray does not hide a node's GPUs from the workers that hold none."""
    held, usable = holds_gpu(), torch.cuda.is_available()
    if held and not usable:
        raise UserError(
            "A worker holds a GPU that torch cannot use. Check NVIDIA's driver, that torch is a "
            "CUDA build, and that the container is given the GPU."
        )
    return torch.device("cuda" if usable and held is not False else "cpu")


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy without making the host wait for the GPU's queue."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def is_ampere_or_newer(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def has_flash_attention(query: Tensor) -> bool:
    fits = query.dtype != torch.float32 and query.shape[-1] % 8 == 0
    return fits and is_ampere_or_newer(query.device)


@cache
def has_bfloat16() -> bool:
    """Whether this machine's CPU has units for it."""
    return bool(torch.cpu._is_avx512_bf16_supported())


def reducing_pays() -> bool:
    """A GPU is as fast in float16, which is more exact."""
    return best_device().type == "cpu" and has_bfloat16()


def mixed_precision(device: torch.device) -> torch.dtype:
    """The fastest type to train in. A CPU without bfloat16 units is faster in full precision."""
    if device.type == "cuda":
        return torch.bfloat16 if is_ampere_or_newer(device) else torch.float16
    return torch.bfloat16 if has_bfloat16() else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    enabled = dtype != torch.float32
    return torch.autocast(device.type, dtype if enabled else None, enabled=enabled)


def pack_tokens(device: torch.device) -> int:
    """Tokens in one forward pass: enough to fill a GPU, or few enough for a CPU's cache."""
    return 65_536 if device.type == "cuda" else 1_024


def training_tokens(device: torch.device, bytes_a_token: int) -> int:
    """Tokens whose activations may be held at once for the backward pass."""
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory // 3
        return int(np.clip(memory // bytes_a_token, 1_024, pack_tokens(device)))
    return int(np.clip(2**31 // bytes_a_token, 1_024, 8_192))
