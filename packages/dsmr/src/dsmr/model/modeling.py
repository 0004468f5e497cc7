"""Depth-Structured Music Recurrence: each layer attends to its segment, and to a memory with a horizon of its own."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import GenerationConfig, PreTrainedModel
from transformers import initialization as init
from transformers.utils import ModelOutput

from dsmr.model.configuration import FORMAT_VERSION, DsmrConfig
from dsmr.model.memory import PerformanceMemory
from moe_core import Attention, Embedding, Linear, Placement, RMSNorm, ops
from moe_core.conventions import IGNORED_LABEL, refuse_extras
from moe_core.decoding import FastGenerationMixin, Step
from moe_core.decoding.stepping import has_forward_hooks
from moe_core.ops.products import compute_dtype
from moe_core.quantizing import quantize

# The settings of `Augmentation` that teach tokens of their own. A checkpoint that records none was trained with both.
OPTIONAL_FEATURES = ("duets", "endings")


@dataclass
class DsmrOutput(ModelOutput):
    """`loss` is `cross_entropy` plus the weighted `structure_loss`."""

    loss: Tensor | None = None
    logits: Tensor | None = None
    cache: PerformanceMemory | None = None
    cross_entropy: Tensor | None = None
    structure_loss: Tensor | None = None


class DsmrBlock(nn.Module):
    """One layer: attention over the segment and this layer's memory, then a feed-forward network."""

    def __init__(self, config: DsmrConfig, layer: int) -> None:
        super().__init__()
        width, inner = config.hidden_size, config.intermediate_size
        self.gated = config.gated_mlp

        self.attention_norm = RMSNorm(width, config.rms_norm_eps)
        self.attention = Attention(width, config.num_attention_heads, config.num_key_value_heads, layer)
        self.mlp_norm = RMSNorm(width, config.rms_norm_eps)
        self.up_proj = Linear(width, 2 * inner if self.gated else inner)
        self.down_proj = Linear(inner, width)

    def forward(self, hidden: Tensor, placement: Placement, recomputed: bool = False) -> Tensor:
        """`hidden` is [batch, time, hidden]. Only the feed-forward half is `recomputed`: attention writes to memory."""
        hidden = ops.add(hidden, self.attention(self.attention_norm(hidden), placement))
        return ops.add(hidden, checkpoint(self._mlp, hidden, use_reentrant=False) if recomputed else self._mlp(hidden))

    def _mlp(self, hidden: Tensor) -> Tensor:
        return self.down_proj(ops.activate(self.up_proj(self.mlp_norm(hidden)), self.gated))


class DsmrForCausalLM(PreTrainedModel, FastGenerationMixin):
    """Predicts performance tokens. Input of any length streams through in segments, on a fixed memory."""

    config: DsmrConfig
    base_model_prefix = "dsmr"
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = True
    _no_split_modules = ["DsmrBlock"]  # noqa: RUF012
    _tied_weights_keys = {"lm_head.weight": "embed_tokens.weight"}  # noqa: RUF012
    _supports_sdpa = True

    def __init__(self, config: DsmrConfig) -> None:
        super().__init__(config)
        self.embed_tokens = Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(DsmrBlock(config, layer) for layer in range(config.num_hidden_layers))
        self.norm = RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.lm_head = Linear(config.hidden_size, config.vocab_size)

        self.gradient_checkpointing = False
        self.generation_config = GenerationConfig(
            do_sample=True,
            top_k=0,
            max_new_tokens=2 * config.segment_size,
            pad_token_id=config.pad_token_id,
            bos_token_id=config.bos_token_id,
            eos_token_id=config.eos_token_id,
        )
        self.post_init()
        if config.int8:
            quantize(self.layers)

    def to_int8(self) -> Self:
        """Halve the layers' weights and the memory. The model then saves and loads as int8, and no longer trains."""
        # This refuses what does not go with int8, before anything has changed.
        DsmrConfig(int8=True, long_layers_in_fp32=self.config.long_layers_in_fp32)
        quantize(self.layers)
        self.config.update({"int8": True, "format_version": FORMAT_VERSION})
        return self

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, RMSNorm):
            init.ones_(module.weight)
        elif isinstance(module, nn.Linear | nn.Embedding):
            init.normal_(module.weight, std=self.config.initializer_range)

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        """As for any model, but long layers that the config keeps in fp32 are so whatever the dtype."""
        loaded = super().from_pretrained(*args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        model.with_precision(model.dtype)
        return loaded

    def with_precision(self, dtype: torch.dtype) -> Self:
        """Like `to(dtype)`, except for long layers that the config keeps in fp32."""
        for module in (self.embed_tokens, self.norm, self.lm_head):
            module.to(dtype)
        for layer, kind in zip(self.layers, self.config.layer_dtypes(dtype), strict=True):
            layer.to(kind)
        return self

    def get_trained_features(self) -> frozenset[str]:
        """Return the optional features that the generation config records as `trained_with`."""
        return frozenset(getattr(self.generation_config, "trained_with", OPTIONAL_FEATURES))

    def new_memory(self, batch_size: int = 1, max_rewind: int = 0, longest: int | None = None) -> PerformanceMemory:
        """An empty memory with the config's horizons, for rows of at most `longest` tokens."""
        device = self.get_execution_device()
        dtype = compute_dtype(torch.empty(0, dtype=self.norm.weight.dtype, device=device))

        # A step is recorded outside inference mode, so its memory must not be made inside it.
        with torch.inference_mode(False):
            return PerformanceMemory(self.config, batch_size, dtype, device, max_rewind, longest)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        cache: PerformanceMemory | None = None,
        use_cache: bool = False,
        logits_to_keep: int = 0,
        next_ids: Tensor | None = None,
        returning: Tensor | None = None,
        horizon_shares: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        return_dict: bool | None = True,
        inputs_embeds: None = None,
        output_attentions: Literal[False] | None = None,
        output_hidden_states: Literal[False] | None = None,
    ) -> DsmrOutput:
        """Run on tokens, [batch, time]. Padding may lie anywhere.

        `use_cache` returns a `cache`; pass it back with only the tokens that follow. `labels` are shifted here, and
        -100 is ignored; `next_ids` are labels shifted already, so that a segment's last token has a target too.
        `returning` marks those that the structure loss covers. `horizon_shares`, [batch], shortens each row's horizons.
        """
        refuse_extras(inputs_embeds, output_attentions, output_hidden_states)
        batch, time = input_ids.shape
        memory = cache or self.new_memory(batch, longest=time if not use_cache and horizon_shares is None else None)
        mask = None if attention_mask is None else attention_mask[:, attention_mask.shape[1] - time :].bool()
        shares = None if horizon_shares is None else horizon_shares.tolist()

        hidden = self._stream(input_ids, mask, memory, shares, logits_to_keep or time)
        logits = self._logits(hidden[:, -logits_to_keep:])
        cache = memory if use_cache or cache else None

        if next_ids is None and labels is not None:
            next_ids = F.pad(labels[:, 1:], (0, 1), value=IGNORED_LABEL)
        if next_ids is None:
            return DsmrOutput(logits=logits, cache=cache)

        # Each is this call's share of the whole batch's loss, so the shares of a split batch add up.
        targets = (next_ids != IGNORED_LABEL).sum().clamp(min=1) if num_items_in_batch is None else num_items_in_batch
        losses = ops.cross_entropy(logits, next_ids) / targets
        cross_entropy, structure = losses.sum(), (losses * (0 if returning is None else returning.flatten())).sum()
        return DsmrOutput(
            cross_entropy + self.config.structure_weight * structure, logits, cache, cross_entropy, structure
        )

    def _stream(
        self, ids: Tensor, mask: Tensor | None, memory: PerformanceMemory, shares: list[float] | None, wanted: int
    ) -> Tensor:
        """The last layer's states, read in stretches that end where any row's segment does.

        Only the last `wanted` are right. What is too early to reach those or the memory skips the upper layers.
        """
        batch, time = ids.shape
        counts, order = [time] * batch, None
        if mask is not None:
            counts, order = mask.sum(1).tolist(), mask.long().argsort(dim=1, descending=True, stable=True)
            ids, mask = ids.gather(1, order), mask.gather(1, order)

        starts, segment, done, parts = memory.lengths.tolist(), memory.segment, 0, []
        while done < time:
            offsets = [(start + done) % segment for start, count in zip(starts, counts, strict=True) if count > done]
            part = slice(done, done + segment - max(offsets, default=0))
            depth = memory.layers_reached(min(counts) - part.stop - wanted)
            parts.append(self._read(ids[:, part], None if mask is None else mask[:, part], memory, shares, depth))

            if memory.is_selective:
                memory.select(
                    [row[: max(0, count - done)] for row, count in zip(ids[:, part].tolist(), counts, strict=True)]
                )
            done = part.stop

        hidden = torch.cat(parts, dim=1) if parts else self.embed_tokens(ids)
        return hidden if order is None else hidden.take_along_dim(order.argsort(1)[..., None], dim=1)

    def _read(
        self,
        ids: Tensor,
        mask: Tensor | None,
        memory: PerformanceMemory,
        shares: list[float] | None = None,
        depth: int | None = None,
    ) -> Tensor:
        """With a `depth`, only so many layers get the tokens' keys and values, and the last of them nothing more."""
        hidden = self.embed_tokens(ids)
        placement = Placement(hidden, mask, self.config.head_size, self.config.rope_base, memory, horizon_shares=shares)

        for number, (layer, is_long) in enumerate([*zip(self.layers, self.config.is_long, strict=True)][:depth], 1):
            assert isinstance(layer, DsmrBlock)
            in_fp32 = is_long and self.config.long_layers_in_fp32
            with torch.autocast(hidden.device.type, enabled=False) if in_fp32 else nullcontext():
                if number == depth and not placement.is_step:
                    layer.attention.remember(layer.attention_norm(hidden), placement)
                else:
                    hidden = layer(hidden, placement, self.gradient_checkpointing and self.training)

        placement.finish()
        return hidden

    def _logits(self, hidden: Tensor) -> Tensor:
        return self.lm_head(self.norm(hidden))

    def step_over(self, memory: Any) -> Step:
        """The fast step that adds one token to each row of `memory`."""
        if has_forward_hooks(self):
            return super().step_over(memory)

        def select(tokens: Sequence[int]) -> None:
            memory.select([[token] for token in tokens])

        return Step(
            lambda ids: self._logits(self._read(ids, None, memory)), memory, select if memory.is_selective else None
        )
