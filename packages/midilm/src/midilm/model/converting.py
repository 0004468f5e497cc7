"""`convert`: the authors' checkpoint as a model folder."""

import pickle
import re
from pathlib import Path

import torch
from torch import Tensor

from midilm.model.configuration import MidiLMConfig
from midilm.model.modeling import MidiLMForConditionalGeneration
from midilm.model.processing import MidiLMProcessor
from moe_core import InputError
from moe_core.files import PathLike, atomic_output, require_free, user_path
from moe_core.loading import without_progress_bars

State = dict[str, Tensor]

# A state dict does not say how attention is split. This holds for the paper's model and for GPT-2.
_HEAD_SIZE = 64

# Never read by the authors' model, or rebuilt by GPT-2 itself.
_UNUSED = re.compile(r"\.mlp_norm\.|\.attn\.(masked_)?bias$|rotary|inv_freq")


def _read_state(path: Path) -> State:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError):
        raise InputError(
            f"{path} is not a checkpoint of plain tensors, so it was not loaded: anything else could run code. "
            "Save only the model's state_dict()."
        ) from None

    for wrapper in ("model", "state_dict", "model_state_dict"):
        state = state.get(wrapper, state) if isinstance(state, dict) else state
    if not isinstance(state, dict) or not all(isinstance(value, Tensor) for value in state.values()):
        raise InputError(f"{path} holds no state dict. Give the authors' checkpoint file.")
    return {name.removeprefix("module."): value for name, value in state.items() if not _UNUSED.search(name)}


def _count(state: State, prefix: str) -> int:
    return len({name.removeprefix(prefix).split(".")[0] for name in state if name.startswith(prefix)})


def _config_of(state: State, heads: int | None) -> MidiLMConfig:
    embedding, layer = state["midilm.token_embedding.weight"], "midilm.layers.0"
    width = embedding.shape[1]
    heads = heads or max(1, width // _HEAD_SIZE)

    words, text_width = state["prompt_encoder.wte.weight"].shape
    gpt2 = {"model_type": "gpt2", "vocab_size": words, "n_embd": text_width, "n_head": max(1, text_width // _HEAD_SIZE)}
    gpt2 |= {"n_layer": _count(state, "prompt_encoder.h."), "n_positions": len(state["prompt_encoder.wpe.weight"])}

    return MidiLMConfig.from_preset(
        "paper",
        hidden_size=width,
        num_hidden_layers=_count(state, "midilm.layers."),
        num_attention_heads=heads,
        num_key_value_heads=max(1, len(state[f"{layer}.self_attn.k_proj.weight"]) * heads // width),
        num_experts=len(state[f"{layer}.moe.gate.weight"]),
        intermediate_size=len(state[f"{layer}.moe.experts.0.up_proj.weight"]),
        text_intermediate_size=len(state["prompt_mlps.0.up_proj.weight"]),
        tie_word_embeddings=torch.equal(state.get("midilm.lm_head.weight", embedding), embedding),
        text_encoder_config=gpt2,
    )


def _renamed(state: State, config: MidiLMConfig) -> State:
    """Takes the tensors out of `state` as it goes, so that the checkpoint is in memory once."""

    def take(prefix: str, *parts: str) -> Tensor:
        if not parts:
            return state.pop(f"{prefix}.weight")
        return torch.cat([state.pop(f"{prefix}.{part}_proj.weight") for part in parts])

    ours = {"embed_tokens.weight": take("midilm.token_embedding"), "norm.weight": take("midilm.norm")}
    ours["lm_head.weight"] = state.pop("midilm.lm_head.weight", ours["embed_tokens.weight"])
    ours["text_projection.weight"] = take("proj")
    for name in [name for name in state if name.startswith("prompt_encoder.")]:
        ours[name.replace("prompt_encoder.", "text_encoder.encoder.")] = state.pop(name)

    for index in range(config.num_hidden_layers):
        theirs = f"midilm.layers.{index}"
        experts = [f"{theirs}.moe.experts.{expert}" for expert in range(config.num_experts)]
        layer = {
            "attention_norm.weight": take(f"{theirs}.attn_norm"),
            "attention.qkv_proj.weight": take(f"{theirs}.self_attn", "q", "k", "v"),
            "attention.o_proj.weight": take(f"{theirs}.self_attn", "o"),
            "music_norm.weight": take(f"{theirs}.moe_norm"),
            "music_experts.router.weight": take(f"{theirs}.moe.gate"),
            "music_experts.experts.input_weight": torch.stack([take(expert, "gate", "up") for expert in experts]),
            "music_experts.experts.output_weight": torch.stack([take(expert, "down") for expert in experts]),
        }
        text = {
            "text_norm.weight": take(f"prompt_norms.{index}"),
            "text_mlp.gate_up_proj.weight": take(f"prompt_mlps.{index}", "gate", "up"),
            "text_mlp.down_proj.weight": take(f"prompt_mlps.{index}", "down"),
        }
        layer |= text if index < config.num_hidden_layers - 1 else {}
        ours |= {f"layers.{index}.{name}": tensor for name, tensor in layer.items()}
    return ours


def convert(checkpoint: PathLike, output: PathLike, heads: int | None = None) -> Path:
    """Write the model folder for a checkpoint in the authors' layout. No code in the file is ever run.

    `heads` is the number of query heads, for a model whose heads are not 64 wide.
    """
    require_free(user_path(output))
    state = _read_state(user_path(checkpoint))
    try:
        config = _config_of(state, heads)
        weights = _renamed(state, config)
    except KeyError as missing:
        raise InputError(f"{checkpoint} is not in the authors' layout: it has no {missing.args[0]}.") from None
    if state:
        raise InputError(f"{checkpoint} is not in the authors' layout: {next(iter(state))} has no place in it.")

    try:
        with torch.device("meta"):
            model = MidiLMForConditionalGeneration(config)
        model.load_state_dict(weights, assign=True)
    except (RuntimeError, ValueError) as error:
        cause = str(error).splitlines()[:2][-1].strip()
        raise InputError(f"{checkpoint} does not fit the paper's model. Check --heads. {cause}") from None
    model.tie_weights()

    processor = MidiLMProcessor.from_config(config)
    processor.attend_to_padding = True
    with atomic_output(user_path(output)) as folder, without_progress_bars():
        model.save_pretrained(folder)
        processor.save_pretrained(folder)
    return user_path(output)
