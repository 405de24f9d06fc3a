"""A transformer layer over packed sequences, and the fused operations that it is made of."""

import platform
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from clinray.encoder.devices import has_bfloat16
from clinray.encoder.packing import Pack
from clinray.runtime.progress import log


def linear(x: Tensor, weight: Tensor, bias: Tensor, gelu: bool = False) -> Tensor:
    if not torch.is_grad_enabled() and not torch.is_autocast_enabled(x.device.type):
        if x.is_cuda and x.dtype != torch.float32 and gelu:
            # GELU inside the product. It is the tanh form, as near to erf as half precision is.
            return torch._addmm_activation(bias, x, weight.t(), use_gelu=True)
        if x.is_cpu and _has_onednn() and (x.dtype == torch.float32 or has_bfloat16()):
            # torch's default library, MKL, runs at half this speed on AMD processors.
            activation, form = ("gelu", "none") if gelu else ("none", "")
            return torch.ops.mkldnn._linear_pointwise(x, weight, bias, activation, [], form)
    x = functional.linear(x, weight, bias)
    return functional.gelu(x) if gelu else x


def with_fast_products(model: nn.Module) -> nn.Module:
    """Send another library's linear layers through `linear`."""
    for layer in model.modules():
        if type(layer) is nn.Linear and layer.bias is not None:
            layer.forward = partial(linear, weight=layer.weight, bias=layer.bias)  # type: ignore[method-assign]
    return model


@cache
def _has_onednn() -> bool:
    return platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()


def add_and_norm(
    branch: Tensor, residual: Tensor, kept: Tensor | None, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    """The residual connection. `kept` is the branch's dropout mask, already scaled."""
    residual = residual.to(branch.dtype)
    x = residual + branch if kept is None else torch.addcmul(residual, branch, kept)
    return functional.layer_norm(x, weight.shape, weight, bias, eps).to(branch.dtype)


@cache
def _compiled_add_and_norm(device: torch.device) -> Callable[..., Tensor]:
    try:
        torch.compile(lambda x: x * 2 + 1)(torch.ones(8, device=device))
    except Exception:  # an old GPU, or an image with no compiler or no Python headers
        log.warning(
            "torch.compile does not work on this machine, so the encoder is a little slower."
        )
        return add_and_norm
    return torch.compile(add_and_norm, dynamic=True)


class Layer(nn.Module):
    """BERT's layer: attention, then a feed-forward block, each normalised after its residual."""

    def __init__(self, width: int, heads: int, inner_width: int, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.mix_norm = nn.LayerNorm(width, eps)
        self.up = nn.Linear(width, inner_width)
        self.down = nn.Linear(inner_width, width)
        self.down_norm = nn.LayerNorm(width, eps)
        self.add_and_norm: Callable[..., Tensor] = add_and_norm

    def fuse(self) -> None:
        """Compile the memory-bound steps into one kernel."""
        self.add_and_norm = _compiled_add_and_norm(self.qkv.weight.device)

    def forward(
        self,
        x: Tensor,  # (rows, width)
        pack: Pack,
        first_only: bool = False,
        kept: tuple[Tensor | None, Tensor | None] = (None, None),
    ) -> Tensor:
        """With `first_only`, computes each sequence's first row alone, at a sixth of the cost."""
        if first_only:
            width = x.shape[1]
            key, value = linear(x, self.qkv.weight[width:], self.qkv.bias[width:]).chunk(2, 1)
            x = x[pack.starts]
            query = linear(x, self.qkv.weight[:width], self.qkv.bias[:width])
        else:
            query, key, value = linear(x, self.qkv.weight, self.qkv.bias).chunk(3, 1)
        by_head = (rows.unflatten(1, (self.heads, -1)) for rows in (query, key, value))
        attended = pack.attend(*by_head).flatten(1)
        x = self._join(linear(attended, self.mix.weight, self.mix.bias), x, kept[0], self.mix_norm)
        inner = linear(x, self.up.weight, self.up.bias, gelu=True)
        return self._join(
            linear(inner, self.down.weight, self.down.bias), x, kept[1], self.down_norm
        )

    def _join(self, branch: Tensor, x: Tensor, kept: Tensor | None, norm: nn.LayerNorm) -> Tensor:
        return self.add_and_norm(branch, x, kept, norm.weight, norm.bias, norm.eps)
