"""A piano model that remembers a whole performance. Importing this registers its Auto classes."""

from functools import partial

from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoProcessor
from transformers.pipelines import PIPELINE_REGISTRY

from dsmr.comparing import compare
from dsmr.data.preparing import prepare
from dsmr.evaluating import Evaluation
from dsmr.live.ports import port_names
from dsmr.model.configuration import DsmrConfig
from dsmr.model.loading import LOADER as _LOADER
from dsmr.model.modeling import DsmrForCausalLM
from dsmr.model.presets import STARTER
from dsmr.model.processing import DsmrProcessor
from dsmr.performance import Performance
from dsmr.pianist import Pianist, load
from dsmr.pipeline import PianoContinuationPipeline
from dsmr.planning import plan
from dsmr.training import train
from moe_core import InputError, publishing
from moe_core.conventions import register_shifted_labels
from moe_core.training.adaptation import register_lora_targets

__all__ = [
    "STARTER",
    "DsmrConfig",
    "DsmrForCausalLM",
    "DsmrProcessor",
    "Evaluation",
    "InputError",
    "Performance",
    "Pianist",
    "PianoContinuationPipeline",
    "compare",
    "load",
    "plan",
    "port_names",
    "prepare",
    "push",
    "train",
]

push = partial(publishing.push, _LOADER)

AutoConfig.register(DsmrConfig.model_type, DsmrConfig)
AutoModel.register(DsmrConfig, DsmrForCausalLM)
AutoModelForCausalLM.register(DsmrConfig, DsmrForCausalLM)
AutoProcessor.register(DsmrConfig, DsmrProcessor)

register_shifted_labels(DsmrConfig.model_type, DsmrForCausalLM)
register_lora_targets(DsmrConfig.model_type, ["qkv_proj", "o_proj"])
PIPELINE_REGISTRY.register_pipeline(
    "piano-continuation",
    pipeline_class=PianoContinuationPipeline,
    pt_model=AutoModelForCausalLM,
    default={"model": (str(STARTER), "main")},
    type="audio",
)
