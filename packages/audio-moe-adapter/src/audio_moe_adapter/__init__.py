"""A sparse adapter that lets any language model hear. Importing this registers its Auto classes."""

from functools import partial

from transformers import AutoConfig, AutoModel, AutoModelForMultimodalLM, AutoModelForSeq2SeqLM, AutoProcessor
from transformers.pipelines import PIPELINE_REGISTRY

from audio_moe_adapter.comparing import compare
from audio_moe_adapter.judging.analysis import Analysis
from audio_moe_adapter.judging.report import Evaluation
from audio_moe_adapter.judging.saving import save_results
from audio_moe_adapter.listener import Answer, Listener, load
from audio_moe_adapter.model.adapter import DenseAdapter, MoeAdapter
from audio_moe_adapter.model.configuration import AudioMoeConfig
from audio_moe_adapter.model.loading import LOADER as _LOADER
from audio_moe_adapter.model.modeling import AudioMoeForConditionalGeneration
from audio_moe_adapter.model.presets import STARTER
from audio_moe_adapter.model.processing import AudioMoeProcessor
from audio_moe_adapter.pipeline import AudioTextToTextPipeline
from audio_moe_adapter.training import train
from audio_moe_adapter.upcycling import UPCYCLED, upcycle
from moe_core import InputError, publishing
from moe_core.conventions import register_shifted_labels
from moe_core.training.adaptation import register_lora_targets

__all__ = [
    "STARTER",
    "Analysis",
    "Answer",
    "AudioMoeConfig",
    "AudioMoeForConditionalGeneration",
    "AudioMoeProcessor",
    "AudioTextToTextPipeline",
    "DenseAdapter",
    "Evaluation",
    "InputError",
    "Listener",
    "MoeAdapter",
    "compare",
    "load",
    "push",
    "save_results",
    "train",
    "upcycle",
]

push = partial(publishing.push, _LOADER)

for _model in (AudioMoeForConditionalGeneration, *UPCYCLED.values()):
    AutoConfig.register(_model.config_class.model_type, _model.config_class)
    for _auto in (AutoModel, AutoModelForMultimodalLM, AutoModelForSeq2SeqLM):
        _auto.register(_model.config_class, _model)
    register_shifted_labels(_model.config_class.model_type, _model)
AutoProcessor.register(AudioMoeConfig, AudioMoeProcessor)

register_lora_targets(AudioMoeConfig.model_type, ["adapter.shared.up_proj", "adapter.shared.down_proj"])
PIPELINE_REGISTRY.register_pipeline(
    "audio-text-to-text",
    pipeline_class=AudioTextToTextPipeline,
    pt_model=AutoModelForMultimodalLM,
    default={"model": (str(STARTER), "main")},
    type="multimodal",
)
