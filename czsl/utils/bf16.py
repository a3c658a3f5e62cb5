"""A frozen transformer's matrix products in bf16, for processors that have instructions for them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

IS_ALLOWED: ContextVar[bool] = ContextVar("bf16_products", default=False)  # set by `Runtime.autocast`
HAS_AMX = torch.cpu._is_amx_tile_supported()
LEAST_WIDTH = 256  # below it the conversions cost more than the products save
# Few, so that their activations stay in the processor's cache. AMX needs more rows to be worth reading the weights.
IMAGES_AT_A_TIME = 8 if HAS_AMX else 2


def processor_has_bf16() -> bool:
    """Whether it has AMX or AVX512-BF16. Any other would emulate bf16, more slowly than it computes in fp32."""
    has_instructions = HAS_AMX or torch.cpu._is_avx512_bf16_supported()
    return has_instructions and torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def gains_from_bf16(network: nn.Module) -> bool:
    """True of a wide transformer. A convolutional network has no residual stream that fp32 would keep accurate."""
    weights = list(network.parameters())
    wide = sum(weight.numel() for weight in weights if weight.ndim == 2 and min(weight.shape) >= LEAST_WIDTH)
    return wide > 3 * sum(weight.numel() for weight in weights if weight.ndim == 4)


class Bf16Products(TorchFunctionMode):
    """Attention and linear layers in bf16, on weights that are converted and packed once. Use it without gradients.

    The patch embedding stays in fp32, and so does the residual stream that it starts. In bf16 it alone would take the
    cosine of CLIP's class token with fp32's from 0.9999 to 0.996, on photos with a white background.
    """

    def __init__(self) -> None:
        super().__init__()
        # By address and shape, as a layer may pass a new view each time. Holding the weight keeps its address taken.
        self._packed: dict[tuple[Any, ...], tuple[Tensor, Tensor]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()  # packed weights cannot be copied, so a copy packs its own

    @contextmanager
    def enabled(self) -> Iterator[None]:
        """Linear layers that are called in the block multiply in bf16."""
        with torch.autocast("cpu", torch.bfloat16), self:
            yield

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear:
            return self._linear(*args, **(kwargs or {}))
        if func is F.scaled_dot_product_attention and not HAS_AMX:
            return _attention(*args, **(kwargs or {}))
        if func is F.conv2d:
            with torch.autocast("cpu", enabled=False):
                return func(args[0].float(), *args[1:], **(kwargs or {}))
        return func(*args, **(kwargs or {}))

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if not isinstance(weight if weight._base is None else weight._base, nn.Parameter):
            return F.linear(input, weight, bias)  # computed anew in each pass
        key = weight.data_ptr(), weight.shape, weight.stride(), weight._version
        if key not in self._packed:
            self._packed[key] = weight, torch.ops.mkldnn._reorder_linear_weight(weight.bfloat16().contiguous())
        bias = None if bias is None else bias.bfloat16()
        return torch.ops.mkldnn._linear_pointwise(input.bfloat16(), self._packed[key][1], bias, "none", [], "")


def _attention(query: Tensor, key: Tensor, value: Tensor, *more: Any, **options: Any) -> Tensor:
    """Without AMX, PyTorch's fused attention is no faster than in fp32, and two plain products take half its time."""
    is_masked = options.get("attn_mask") is not None or options.get("is_causal")
    if more or is_masked or query.shape != key.shape:
        return F.scaled_dot_product_attention(query, key, value, *more, **options)
    scale = options.get("scale") or query.shape[-1] ** -0.5
    key = key - key.mean(dim=-2, keepdim=True)  # the same softmax from smaller logits, which bf16 rounds less
    return ((scale * query) @ key.mT).softmax(dim=-1) @ value
