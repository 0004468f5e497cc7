"""Detection of the PyTorch features that cannot see into a kernel, and gradients through the references for them.

A kernel reads and writes raw memory. Tensor subclasses, tracers, `torch.func`, forward-mode differentiation, dispatch
modes and second derivatives all rely on PyTorch's own operations, so they need the references.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

PLAIN_TENSOR_TYPES = (Tensor, nn.Parameter)


class RecordingMode(TorchDispatchMode):
    """The base of the dispatch modes of `ops.record`, which are the only ones that kernels run under."""


def is_transformed(*tensors: Tensor) -> bool:
    """Return True if a tracer, a function transform or a tensor subclass interprets the operations on `tensors`.

    Shapes must then not depend on values. `torch.compile` does not count, because it can break its graph.
    """
    if torch.compiler.is_compiling():
        return torch.compiler.is_exporting()
    for tensor in tensors:
        if type(tensor) not in PLAIN_TENSOR_TYPES or not torch._C._has_storage(tensor):
            return True
    if torch._C._is_tracing() or torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return True

    # `make_fx` always enters a function mode, and this import is slow.
    if not torch._C._len_torch_function_stack():
        return False
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    return get_proxy_mode() is not None


def is_intercepted(*tensors: Tensor) -> bool:
    """Return True if anything must see each operation on `tensors`: a compiler, a transform or a dispatch mode."""
    if torch.compiler.is_compiling() or is_transformed(*tensors):
        return True
    if not torch._C._len_torch_dispatch_stack():
        return False
    return not all(isinstance(mode, RecordingMode) for mode in _get_current_dispatch_mode_stack())


def needs_reference_backward(grad: Tensor) -> bool:
    """Return True in a backward pass that has `create_graph=True`, or whose `grad` a kernel cannot read."""
    return torch.is_grad_enabled() or is_intercepted(grad) or grad._is_zerotensor()


def differentiate_reference(
    reference: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor
) -> tuple[Tensor, ...]:
    """Return the gradients of `inputs` given the `grad` of `reference(*inputs)`, differentiable in grad mode."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(grad.device.type, enabled=False):
        # Aliases give partial derivatives even if one input was computed from another.
        aliases = [
            tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_() for tensor in inputs
        ]
        return torch.autograd.grad(reference(*aliases), aliases, grad, create_graph=create_graph)
