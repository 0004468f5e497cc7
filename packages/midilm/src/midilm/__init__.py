"""Describe music in words and get editable multi-track MIDI. Importing this registers its Auto classes."""

from functools import partial

from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoProcessor
from transformers.pipelines import PIPELINE_REGISTRY

from midilm.comparing import compare
from midilm.composer import Composer, load
from midilm.data.preparing import prepare
from midilm.describing import describe
from midilm.judging.analysis import analyze
from midilm.judging.cosiatec import compression_ratio
from midilm.judging.evaluation import evaluate
from midilm.listening.ratings import mos
from midilm.model.configuration import MidiLMConfig
from midilm.model.converting import convert
from midilm.model.loading import LOADER as _LOADER
from midilm.model.modeling import MidiLMForConditionalGeneration
from midilm.model.presets import STARTER
from midilm.model.processing import MidiLMProcessor
from midilm.pipeline import TextToMidiPipeline
from midilm.song import Song, read
from midilm.text.controls import Controls, read_controls
from midilm.training import train
from moe_core import InputError, publishing
from moe_core.conventions import register_shifted_labels
from moe_core.training.adaptation import register_lora_targets

__all__ = [
    "STARTER",
    "Composer",
    "Controls",
    "InputError",
    "MidiLMConfig",
    "MidiLMForConditionalGeneration",
    "MidiLMProcessor",
    "Song",
    "TextToMidiPipeline",
    "analyze",
    "compare",
    "compression_ratio",
    "convert",
    "describe",
    "evaluate",
    "load",
    "mos",
    "prepare",
    "push",
    "read",
    "read_controls",
    "train",
]

push = partial(publishing.push, _LOADER)

AutoConfig.register(MidiLMConfig.model_type, MidiLMConfig)
AutoModel.register(MidiLMConfig, MidiLMForConditionalGeneration)
AutoModelForCausalLM.register(MidiLMConfig, MidiLMForConditionalGeneration)
AutoProcessor.register(MidiLMConfig, MidiLMProcessor)

register_shifted_labels(MidiLMConfig.model_type, MidiLMForConditionalGeneration)
register_lora_targets(MidiLMConfig.model_type, ["qkv_proj", "o_proj"])
PIPELINE_REGISTRY.register_pipeline(
    "text-to-midi",
    pipeline_class=TextToMidiPipeline,
    pt_model=AutoModelForCausalLM,
    default={"model": (str(STARTER), "main")},
    type="text",
)
