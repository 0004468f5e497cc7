"""MIDILM (Li, Choi and Sung, 2026): text and music share attention, and each has its own feed-forward path."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import AutoConfig, AutoModel, GenerationConfig, PreTrainedModel
from transformers import initialization as init
from transformers.utils import ModelOutput

from midilm.model.configuration import INT8_FORMAT_VERSION, MidiLMConfig
from moe_core import (
    Attention,
    Embedding,
    Experts,
    LayeredKVMemory,
    Linear,
    MoE,
    Placement,
    RMSNorm,
    Router,
    Routing,
    SwiGLU,
    balance_loss,
    ops,
)
from moe_core.conventions import IGNORED_LABEL, refuse_extras
from moe_core.decoding import FastGenerationMixin
from moe_core.decoding.drafting import MOST_DRAFTS
from moe_core.packing import PackedPlacement
from moe_core.quantizing import load_dequantized, quantize

# The paper's adaptation paths, as patterns for module names.
ADAPTATION_PATHS = {
    "music": r"\.music_experts\.|\.music_mlp\.|^lm_head$",
    "text": r"\.text_mlp\.|^text_projection$",
    "attention": r"\.attention\.",
    "all": r"",
}

# By token format, the augmentation settings that decoding depends on.
OPTIONAL_FEATURES = {"bars": ("caption_dropout", "chords", "lookahead", "part_hints"), "remi+": ("caption_dropout",)}

# Packed text is padded to a multiple of this, because oneDNN compiles a product for every new shape.
_PACKED_TEXT_MULTIPLE = 16


@dataclass
class MidiLMOutput(ModelOutput):
    """`logits` cover the music alone. `loss` is `cross_entropy` plus the weighted `balance_loss`.

    `loss_weights` count in `loss` only: `cross_entropy` is always unweighted.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    cache: LayeredKVMemory | None = None
    routings: tuple[Routing, ...] | None = None
    cross_entropy: Tensor | None = None
    balance_loss: Tensor | None = None


class TextEncoder(nn.Module):
    """Frozen states for a prompt's tokens: a Hub encoder's, or rows of a table."""

    def __init__(self, config: MidiLMConfig) -> None:
        super().__init__()
        self.table = self.encoder = None

        if config.text_encoder_config is None:
            self.table = nn.Embedding(config.text_vocab_size, config.text_hidden_size)
            self.size = config.text_hidden_size
        else:
            shape = AutoConfig.for_model(**config.text_encoder_config)
            self.encoder = text_side(AutoModel.from_config(shape, trust_remote_code=False))
            self.size = self.encoder.config.hidden_size
        self.eval().requires_grad_(False)

    def train(self, mode: bool = True) -> "TextEncoder":
        """Dropout stays off."""
        return super().train(False)

    @torch.no_grad()
    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        if self.encoder is None:
            assert self.table is not None
            return self.table(ids)

        # An encoder's positions may be absolute, so it always gets its padding on the right.
        order = mask.long().argsort(dim=1, descending=True, stable=True)
        states = self.encoder(input_ids=ids.gather(1, order), attention_mask=mask.gather(1, order)).last_hidden_state
        return states.take_along_dim(order.argsort(1)[..., None], dim=1).where(mask.bool()[..., None], 0)


def text_side(model: Any) -> Any:
    """The part of a Hub model that reads text."""
    return model.get_encoder() if model.config.is_encoder_decoder else model


def _pack_text(states: Tensor, mask: Tensor) -> Tensor:
    """Return the unmasked `states`, [example_count, text_len, size], as one row with padding at its end.

    There is at least one padding token, so the text path has a gradient even without captions, as DDP requires.
    """
    packed = states[mask.bool()]
    return F.pad(packed, (0, 0, 0, _PACKED_TEXT_MULTIPLE - len(packed) % _PACKED_TEXT_MULTIPLE))[None]


def _compute_sequence_ids(lengths: Tensor, token_count: int) -> Tensor:
    """Return the example index of each of `token_count` packed tokens. Padding gets `len(lengths)`."""
    return torch.bucketize(torch.arange(token_count, device=lengths.device), lengths.cumsum(0), right=True)


class MidiLMBlock(nn.Module):
    """One layer. The last has no text MLP, because nothing would read its output."""

    def __init__(self, config: MidiLMConfig, layer: int) -> None:
        super().__init__()
        width, eps = config.hidden_size, config.rms_norm_eps
        self.isolated, self.dropout = config.modality_isolation, config.dropout
        self.use_experts = config.use_experts
        self.transforms_text = self.isolated and layer < config.num_hidden_layers - 1

        self.attention_norm = RMSNorm(width, eps)
        self.attention = Attention(width, config.num_attention_heads, config.num_key_value_heads, layer)

        if self.transforms_text:
            self.text_norm = RMSNorm(width, eps)
            self.text_mlp = SwiGLU(width, config.text_intermediate_size)

        self.music_norm = RMSNorm(width, eps)
        if self.use_experts:
            self.music_experts = MoE(width, config.intermediate_size, config.num_experts, config.experts_per_token)
        else:
            self.music_mlp = SwiGLU(width, config.intermediate_size * config.experts_per_token)

    def forward(
        self, hidden: Tensor, text_length: int, mask: Tensor | None, placement: Placement | PackedPlacement
    ) -> tuple[Tensor, Routing | None]:
        """Mix text and music in attention, then transform each on its own path. `hidden` is [batch, time, hidden]."""
        hidden = self._added(hidden, self.attention(self.attention_norm(hidden), placement))
        if not (self.isolated and text_length):
            return self._music_path(hidden, mask)

        text, music = hidden.split([text_length, hidden.shape[1] - text_length], dim=1)
        if self.transforms_text:
            text = text + self.text_mlp(self.text_norm(text))
        music, routing = self._music_path(music, None if mask is None else mask[:, text_length:])

        return torch.cat([text, music], dim=1), routing

    def _music_path(self, music: Tensor, mask: Tensor | None) -> tuple[Tensor, Routing | None]:
        normed = self.music_norm(music)
        update, routing = self.music_experts(normed, mask) if self.use_experts else (self.music_mlp(normed), None)
        return self._added(music, update), routing

    def _added(self, hidden: Tensor, update: Tensor) -> Tensor:
        return ops.add(hidden, F.dropout(update, self.dropout) if self.training and self.dropout else update)


class MidiLMForConditionalGeneration(PreTrainedModel, FastGenerationMixin):
    """Predicts music tokens after a prefix of text states."""

    config: MidiLMConfig
    base_model_prefix = "midilm"
    supports_gradient_checkpointing = True
    prefix_inputs = ("text_input_ids", "text_attention_mask")
    accepts_loss_kwargs = True
    _no_split_modules = ["MidiLMBlock"]  # noqa: RUF012
    _tied_weights_keys = {"lm_head.weight": "embed_tokens.weight"}  # noqa: RUF012
    _supports_sdpa = True

    def __init__(self, config: MidiLMConfig) -> None:
        super().__init__(config)
        self.text_encoder = TextEncoder(config)
        self.text_projection = Linear(self.text_encoder.size, config.hidden_size)
        self.embed_tokens = Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(MidiLMBlock(config, layer) for layer in range(config.num_hidden_layers))
        self.norm = RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.lm_head = Linear(config.hidden_size, config.vocab_size)

        self.gradient_checkpointing = False
        self.generation_config = GenerationConfig(
            do_sample=True,
            top_k=0,
            max_new_tokens=config.max_music_tokens,
            pad_token_id=config.pad_token_id,
            bos_token_id=config.bos_token_id,
            eos_token_id=config.eos_token_id,
        )
        self.post_init()
        if config.int8:
            quantize(self.layers)

    def to_int8(self) -> Self:
        """Halve the layers' weights and the memory. The model then saves and loads as int8, and no longer trains."""
        quantize(self.layers)
        self.config.update({"int8": True, "format_version": INT8_FORMAT_VERSION})
        return self

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        """As for any model, but the text encoder stays frozen: loading makes every weight trainable."""
        loaded = super().from_pretrained(*args, **kwargs)
        (loaded[0] if isinstance(loaded, tuple) else loaded).text_encoder.requires_grad_(False)
        return loaded

    @staticmethod
    def _load_pretrained_model(model: Any, state_dict: Any, checkpoint_files: Any, *args: Any, **kwargs: Any) -> Any:
        """Dequantize an `int8_storage` file before transformers assigns its tensors, or applies a device map."""
        config = model.config
        if config.int8_storage:
            if state_dict is None and not config.int8:
                state_dict = load_dequantized(checkpoint_files, model.dtype)
            config.update({"int8_storage": False, "format_version": INT8_FORMAT_VERSION if config.int8 else 1})
        return PreTrainedModel._load_pretrained_model(model, state_dict, checkpoint_files, *args, **kwargs)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, RMSNorm):
            init.ones_(module.weight)
        elif isinstance(module, nn.Linear | nn.Embedding | Router | Experts):
            for parameter in module.parameters(recurse=False):
                init.normal_(parameter, std=self.config.initializer_range)

    def get_trained_features(self) -> frozenset[str]:
        """Return the generation config's `trained_with`. A checkpoint without that field predates lookahead."""
        default_features = set(OPTIONAL_FEATURES[self.config.token_format]) - {"lookahead"}
        return frozenset(getattr(self.generation_config, "trained_with", default_features))

    def untie_head(self) -> None:
        """Give the output head its own weights, so that it can change while the embedding does not."""
        self.lm_head.weight = nn.Parameter(self.lm_head.weight.detach().clone())
        self.config.tie_word_embeddings = False
        self.all_tied_weights_keys.pop("lm_head.weight", None)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        text_input_ids: Tensor | None = None,
        text_attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        cache: LayeredKVMemory | None = None,
        use_cache: bool = False,
        logits_to_keep: int = 0,
        num_items_in_batch: Tensor | int | None = None,
        return_dict: bool | None = True,
        inputs_embeds: None = None,
        output_attentions: Literal[False] | None = None,
        output_hidden_states: Literal[False] | None = None,
        music_lengths: Tensor | None = None,
        loss_weights: Tensor | None = None,
    ) -> MidiLMOutput:
        """Run on music tokens, [batch, time]. Padding may lie anywhere in the text or the music.

        `use_cache` returns a `cache`; pass it back with only the tokens that follow, and no text. `labels` are shifted
        here, and -100 is ignored. `loss_weights`, in the shape of `labels`, scale each token's part of `loss`. The
        output is always a MidiLMOutput, which also indexes like a tuple.

        With `music_lengths`, [example_count], the batch is packed, as `MidiLMProcessor.pack` makes it: `input_ids` is
        one row with the music of all examples and then any padding, and the text has a row for each example.
        """
        refuse_extras(inputs_embeds, output_attentions, output_hidden_states)
        if cache is not None and text_input_ids is not None:
            raise ValueError("The cache already holds the prompt. Leave out text_input_ids.")
        if music_lengths is not None and (use_cache or cache is not None or attention_mask is not None):
            raise ValueError("A packed batch, which has music_lengths, takes no cache, use_cache or attention_mask.")

        hidden = self.embed_tokens(input_ids)
        mask = None if attention_mask is None else attention_mask[:, attention_mask.shape[1] - input_ids.shape[1] :]
        text_length, pinned, packing = 0, None, None

        if text_input_ids is not None and text_input_ids.shape[1]:
            text_mask = torch.ones_like(text_input_ids) if text_attention_mask is None else text_attention_mask
            text = self.text_encoder(text_input_ids, text_mask)
            pinned = text_mask.sum(1)
            if music_lengths is None:
                mask = torch.cat([text_mask, torch.ones_like(input_ids) if mask is None else mask], dim=1)
            else:
                text = _pack_text(text, text_mask)
            hidden = torch.cat([self.text_projection(text).to(hidden.dtype), hidden], dim=1)
            text_length = text.shape[1]

        if music_lengths is not None:
            packing = self._create_packing(pinned, text_length, music_lengths, input_ids)
            mask = packing.sequence_ids[None] < len(music_lengths)
        if use_cache and cache is None:
            cache = self._new_memory(len(input_ids), text_length, pinned)
        hidden, routings = self._run_layers(hidden, text_length, mask, cache, pinned, packing)

        music = hidden[:, text_length:]
        logits = self.lm_head(self.norm(music[:, -logits_to_keep:] if logits_to_keep else music))
        if labels is None:
            return MidiLMOutput(logits=logits, cache=cache, routings=routings)

        # Each loss is this call's part of the whole batch's, so the parts of a split batch add up.
        targets = F.pad(labels[:, 1:], (0, 1), value=IGNORED_LABEL)
        is_target = targets != IGNORED_LABEL
        target_count = is_target.sum().clamp(min=1) if num_items_in_batch is None else num_items_in_batch
        token_losses = ops.cross_entropy(logits, targets)
        cross_entropy = token_losses.sum() / target_count
        balance = self._sum_balance_losses(routings, is_target, packing) / target_count

        loss = cross_entropy
        if loss_weights is not None:
            loss = (token_losses * F.pad(loss_weights[:, 1:], (0, 1)).flatten()).sum() / target_count
        loss = loss + self.config.balance_weight * balance
        return MidiLMOutput(loss, logits, cache, routings, cross_entropy, balance)

    def _create_packing(
        self, text_lengths: Tensor | None, padded_text_length: int, music_lengths: Tensor, input_ids: Tensor
    ) -> PackedPlacement:
        """Return the placement of all examples' text followed by all their music. Padding is one more sequence."""
        config = self.config
        lengths = music_lengths.tolist()
        if len(input_ids) != 1 or sum(lengths) > input_ids.shape[1]:
            raise ValueError(
                f"Packed input_ids must be one row of at least {sum(lengths)} tokens, got {list(input_ids.shape)}."
            )
        if not 1 <= min(lengths) <= max(lengths) <= config.max_music_tokens:
            raise ValueError(
                f"music_lengths must be from 1 to max_music_tokens={config.max_music_tokens}, "
                f"got {min(lengths)} to {max(lengths)}."
            )

        sequence_ids = _compute_sequence_ids(music_lengths, input_ids.shape[1])
        if text_lengths is not None:
            if len(text_lengths) != len(lengths):
                raise ValueError(f"text_input_ids must have {len(lengths)} rows, got {len(text_lengths)}.")
            sequence_ids = torch.cat([_compute_sequence_ids(text_lengths, padded_text_length), sequence_ids])
        return PackedPlacement(sequence_ids, config.head_size, config.rope_base)

    def _new_memory(self, batch_size: int, text_length: int, pinned: Tensor | None) -> LayeredKVMemory:
        config = self.config
        memory = LayeredKVMemory(
            [config.max_music_tokens] * config.num_hidden_layers,
            batch_size,
            config.num_key_value_heads,
            config.head_size,
            max_pinned=text_length,
            max_rewind=MOST_DRAFTS,
            dtype=torch.int8 if config.int8 else self.dtype,
            device=self.get_execution_device(),
        )
        memory.pin(0 if pinned is None else pinned)
        return memory

    def _run_layers(
        self,
        hidden: Tensor,
        text_length: int,
        mask: Tensor | None,
        cache: LayeredKVMemory | None,
        pinned: Tensor | None,
        packing: PackedPlacement | None,
    ) -> tuple[Tensor, tuple[Routing, ...]]:
        if hidden.shape[1] == 0:
            return hidden, ()

        config, routings = self.config, []
        placement = packing or Placement(
            hidden, mask, config.head_size, config.rope_base, cache, config.max_music_tokens, pinned
        )
        for layer in self.layers:
            if self.gradient_checkpointing and self.training and cache is None:
                # The reentrant kind would give no gradients if `hidden` needs none, as under LoRA.
                hidden, routing = checkpoint(layer, hidden, text_length, mask, placement, use_reentrant=False)
            else:
                hidden, routing = layer(hidden, text_length, mask, placement)
            routings += [routing] if routing is not None else []

        if isinstance(placement, Placement):
            placement.finish()
        return hidden, tuple(routings)

    def _sum_balance_losses(
        self, routings: tuple[Routing, ...], is_target: Tensor, packing: PackedPlacement | None
    ) -> Tensor:
        """Return the sum of the balance losses of all layers and examples, each times its example's target count."""
        config = self.config
        if packing is not None and config.balance_per_sequence:
            is_target = packing.unpack(is_target[0])
            routings = tuple(
                Routing(
                    packing.unpack(routing.probabilities[0]),
                    packing.unpack(routing.weights[0]),
                    packing.unpack(routing.experts[0], fill_value=-1),
                )
                for routing in routings
            )

        target_counts = is_target.sum(1)
        total = torch.zeros((), device=is_target.device)
        for routing in routings:
            losses = balance_loss(routing, config.balance_loss, config.balance_per_sequence)
            total = total + (losses * target_counts).sum()
        return total
