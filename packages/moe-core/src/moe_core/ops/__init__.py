"""One function per kernel. Each calls the compiled build where there is one, and ends with its PyTorch reference."""

from moe_core.ops.activation import activate
from moe_core.ops.attend import attend, place
from moe_core.ops.causal import causal_attention
from moe_core.ops.dispatch import combine, permute, plan_dispatch
from moe_core.ops.elementary import add, embed, increment
from moe_core.ops.extension import use_kernels
from moe_core.ops.int8 import convert
from moe_core.ops.loss import cross_entropy
from moe_core.ops.norm import rms_norm
from moe_core.ops.products import expert_linear, grouped_linear, linear
from moe_core.ops.recording import NotRecordableError, record
from moe_core.ops.rotary import rotate, rotation_at
from moe_core.ops.route import route
from moe_core.ops.segment import attend_segment
from moe_core.ops.varlen import attend_varlen

__all__ = [
    "NotRecordableError",
    "activate",
    "add",
    "attend",
    "attend_segment",
    "attend_varlen",
    "causal_attention",
    "combine",
    "convert",
    "cross_entropy",
    "embed",
    "expert_linear",
    "grouped_linear",
    "increment",
    "linear",
    "permute",
    "place",
    "plan_dispatch",
    "record",
    "rms_norm",
    "rotate",
    "rotation_at",
    "route",
    "use_kernels",
]
