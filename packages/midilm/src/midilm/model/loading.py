"""Opening a checkpoint, or making a new model."""

from typing import Any

from safetensors import safe_open
from transformers import AutoConfig, AutoModel

from midilm.model.configuration import ADJUSTABLE_FIELDS, MidiLMConfig
from midilm.model.modeling import MidiLMForConditionalGeneration, text_side
from midilm.model.presets import SHIPPED, STARTER, preset_fields
from midilm.model.processing import MidiLMProcessor
from moe_core import InputError
from moe_core.hub import require_reachable
from moe_core.loading import ModelLoader, without_progress_bars

Pair = tuple[MidiLMForConditionalGeneration, MidiLMProcessor]

LOADER = ModelLoader(
    MidiLMForConditionalGeneration,
    MidiLMProcessor,
    SHIPPED,
    ADJUSTABLE_FIELDS,
    MidiLMForConditionalGeneration.untie_head,
)


def _config_of(encoder: str) -> dict[str, Any]:
    require_reachable(encoder)
    try:
        return AutoConfig.from_pretrained(encoder, trust_remote_code=False).to_dict()
    except (OSError, ValueError) as error:
        raise InputError(
            f"The text encoder '{encoder}' cannot be loaded. It must be a folder or reachable on the Hub, and need no "
            "code of its own."
        ) from error


def new_pair(preset: str, **changes: Any) -> Pair:
    """An untrained model with its pretrained text side: the Hub encoder that it names, or the starter's table."""
    fields = preset_fields(preset) | changes
    encoder_name = fields["text_encoder"] = fields.get("text_encoder") or None
    fields["text_encoder_config"] = _config_of(encoder_name) if encoder_name else None

    config = MidiLMConfig(**fields)
    model = MidiLMForConditionalGeneration(config)
    if encoder_name:
        with without_progress_bars():
            encoder = AutoModel.from_pretrained(encoder_name, trust_remote_code=False)
        weights = text_side(encoder).state_dict(prefix="encoder.")
    else:
        with safe_open(STARTER / "model.safetensors", "pt") as starter:
            weights = {"table.weight": starter.get_tensor("text_encoder.table.weight")}

    model.text_encoder.load_state_dict(weights)
    return model, MidiLMProcessor.from_config(config)
