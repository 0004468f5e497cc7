"""The named shapes, and where the shipped checkpoint lies."""

from functools import partial
from pathlib import Path
from typing import Any

from moe_core.presets import preset_named
from moe_core.shipped import ShippedCheckpoints

STARTER = Path(__file__).parent.parent / "starter"
SHIPPED = ShippedCheckpoints({"starter": STARTER}, default_name="starter")

# DsmrConfig's defaults are the starter's shape. The last fields of each preset are its Schedule.
PRESETS: dict[str, dict[str, Any]] = {
    "starter": {"budget": 35_840, "long_horizon": 16_384, "long_layers": 2, "placement": "even"},
    "tiny": {
        "hidden_size": 48,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "intermediate_size": 96,
        "segment_size": 64,
        "budget": 320,
        "long_horizon": 256,
    },
    "paper": {
        "hidden_size": 1024,
        "num_hidden_layers": 18,
        "num_attention_heads": 16,
        "num_key_value_heads": 16,
        "intermediate_size": 4096,
        "gated_mlp": False,
        "rope_base": 10_000.0,
        "tie_word_embeddings": True,
        "segment_size": 1024,
        "budget": 95_232,
        "long_horizon": 31_744,
    },
}


preset_fields = partial(preset_named, presets=PRESETS)
