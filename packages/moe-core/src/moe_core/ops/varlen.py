"""Causal attention within each of several concatenated sequences, without a mask."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from moe_core.ops.causal import attend_blockwise
from moe_core.ops.extension import is_ampere_or_newer
from moe_core.ops.tiled import attend_tiled, serves_tiles

_FLASH_HEAD_SIZES = range(8, 257, 8)

# On a CPU, blockwise attention beats torch's fused one at these lengths. Its memory is quadratic in the length.
_BLOCKWISE_LENGTHS = range(256, 2049)


def _supports_flash_attention(queries: Tensor) -> bool:
    return (
        queries.is_cuda
        and queries.dtype in (torch.bfloat16, torch.float16)
        and queries.shape[-1] in _FLASH_HEAD_SIZES
        and is_ampere_or_newer(queries.device)
    )


def _attend_sequence(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Return the causal attention of one sequence. All shapes are [seq_len, heads, head_size]."""
    queries, keys, values = (heads.transpose(0, 1)[None] for heads in (queries, keys, values))
    if serves_tiles(queries):
        no_past = keys.detach()[:, :, :0]
        output = attend_tiled(queries, keys, values, no_past, no_past, 0, 0)
    elif queries.is_cpu and queries.dtype in (torch.bfloat16, torch.float32) and queries.shape[2] in _BLOCKWISE_LENGTHS:
        output = attend_blockwise(queries, keys, values, None)
    else:
        output = F.scaled_dot_product_attention(queries, keys, values, is_causal=True, enable_gqa=True)
    return output[0].transpose(0, 1)


def attend_varlen(queries: Tensor, keys: Tensor, values: Tensor, lengths: Sequence[int], offsets: Tensor) -> Tensor:
    """Return the causal attention of each sequence, [token_count, query_heads, head_size].

    Args:
        queries: [token_count, query_heads, head_size], sequence after sequence.
        keys: [token_count, kv_heads, head_size].
        values: [token_count, kv_heads, head_size].
        lengths: The token count of each sequence, at least 1.
        offsets: The cumulative sums of `lengths` after a leading 0, as int32 on the device of `queries`.
    """
    if queries.is_cuda:
        # Neither `varlen_attn` of torch 2.11 nor the memory-efficient fp32 kernel takes shared heads.
        group_size = queries.shape[1] // keys.shape[1]
        keys = keys.repeat_interleave(group_size, dim=1)
        values = values.repeat_interleave(group_size, dim=1)

    if _supports_flash_attention(queries):
        from torch.nn.attention.varlen import varlen_attn

        max_length = max(lengths)
        output = varlen_attn(
            queries.contiguous(), keys, values, offsets, offsets, max_length, max_length, window_size=(-1, 0)
        )
        assert isinstance(output, Tensor)
        return output

    sequences = zip(*(heads.split(list(lengths)) for heads in (queries, keys, values)), strict=True)
    return torch.cat([_attend_sequence(*sequence) for sequence in sequences])
