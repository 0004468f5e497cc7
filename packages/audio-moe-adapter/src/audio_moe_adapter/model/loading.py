"""Opening a checkpoint by the name that a user gives."""

from audio_moe_adapter.model.configuration import ADJUSTABLE_FIELDS, PRETRAINED_PARTS
from audio_moe_adapter.model.modeling import AudioMoeForConditionalGeneration
from audio_moe_adapter.model.presets import SHIPPED
from audio_moe_adapter.model.processing import AudioMoeProcessor
from moe_core.loading import ModelLoader

Pair = tuple[AudioMoeForConditionalGeneration, AudioMoeProcessor]

LOADER = ModelLoader(
    AudioMoeForConditionalGeneration,
    AudioMoeProcessor,
    SHIPPED,
    ADJUSTABLE_FIELDS,
    named_parts=PRETRAINED_PARTS,
)
