"""The named shapes, and where the shipped checkpoints are."""

from functools import partial
from pathlib import Path
from typing import Any

from moe_core.presets import preset_named
from moe_core.shipped import ShippedCheckpoints

STARTER = Path(__file__).parent.parent / "starter"
SHIPPED = ShippedCheckpoints({"starter": STARTER}, default_name="starter")

# MidiLMConfig's defaults are the starter's shape.
PRESETS: dict[str, dict[str, Any]] = {
    "starter": {},
    "base": {
        "hidden_size": 384,
        "num_hidden_layers": 12,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "intermediate_size": 320,
        "text_intermediate_size": 256,
        "max_music_tokens": 4096,
    },
    "tiny": {
        "hidden_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "intermediate_size": 48,
        "text_intermediate_size": 48,
        "num_experts": 4,
        "max_music_tokens": 256,
    },
    "paper": {
        "token_format": "remi+",
        "hidden_size": 1024,
        "num_hidden_layers": 12,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "intermediate_size": 4096,
        "text_intermediate_size": 8192,
        "max_music_tokens": 2048,
        "tie_word_embeddings": True,
        "balance_loss": "squared_probabilities",
        "balance_per_sequence": False,
        "text_encoder": "openai-community/gpt2",
        "text_encoder_config": {"model_type": "gpt2"},
    },
}


preset_fields = partial(preset_named, presets=PRESETS)
