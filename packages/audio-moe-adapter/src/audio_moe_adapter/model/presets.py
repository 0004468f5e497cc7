"""Named shapes. The config's own defaults are the starter's."""

from functools import partial
from pathlib import Path
from typing import Any

from moe_core.presets import preset_named
from moe_core.shipped import ShippedCheckpoints

STARTER = Path(__file__).parent.parent / "starter"
SHIPPED = ShippedCheckpoints({"starter": STARTER}, default_name="starter")

PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {"encoder": "openai/whisper-tiny", "hidden_size": 64, "shared_size": None, "codebook_size": 32},
    "starter": {},
    "paper": {
        "encoder": "openai/whisper-large-v3",
        "encoder_shape": {"width": 1280, "layers": 32, "mel_bins": 128},
        "language_model": "Qwen/Qwen3-1.7B",
        "language_model_shape": {"width": 2048, "context": 40_960},
        "encoder_taps": 1,
        "stack_frames": True,
        "codebook_size": 16_384,
        "hidden_size": 2560,
        "shared_size": None,
        "output_scale": 1.0,
        "balance_per_sequence": False,
        "normalize_loudness": False,
        "system_prompt": "",
    },
}


preset_fields = partial(preset_named, presets=PRESETS)
