"""Sampling, and the fast decode loop."""

from moe_core.decoding.drafting import Drafter
from moe_core.decoding.generation import FastGenerationMixin
from moe_core.decoding.loop import Writer, decode
from moe_core.decoding.sampling import Sampler
from moe_core.decoding.stepping import Logits, Step

__all__ = ["Drafter", "FastGenerationMixin", "Logits", "Sampler", "Step", "Writer", "decode"]
