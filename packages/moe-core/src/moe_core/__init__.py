"""Sparse expert layers and layered KV memory for PyTorch."""

from moe_core.attention import Attention, Placement
from moe_core.balance import balance_loss
from moe_core.dense import Embedding, Linear, RMSNorm, SwiGLU
from moe_core.errors import InputError
from moe_core.experts import Experts, MoE
from moe_core.memory import LayeredKVMemory
from moe_core.routing import Router, Routing

__all__ = [
    "Attention",
    "Embedding",
    "Experts",
    "InputError",
    "LayeredKVMemory",
    "Linear",
    "MoE",
    "Placement",
    "RMSNorm",
    "Router",
    "Routing",
    "SwiGLU",
    "balance_loss",
]
