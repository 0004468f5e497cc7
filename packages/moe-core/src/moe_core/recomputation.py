"""The gradient of a routing that leaves a reentrant checkpoint.

`checkpoint(..., use_reentrant=True)` runs its function without a graph, and reconnects only the tensors that it returns
directly. A `Routing` is no tensor, so the router builds its own graph in that pass. If the router's input was computed
inside the checkpoint, that graph ends there: the input's gradient is stored, and added when the input is recomputed.
"""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

# For each router, the inputs that await recomputation, each with its gradient.
_deferred_gradients: WeakKeyDictionary[nn.Module, list[tuple[Tensor, Tensor]]] = WeakKeyDictionary()


def is_in_reentrant_forward() -> bool:
    """Return True in the forward of an autograd function which, unlike `no_grad`, also disables forward gradients."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling():
        return False
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def defer_gradient(router: nn.Module, hidden: Tensor) -> Tensor:
    """Return `hidden` if it has a graph, or else a leaf whose gradient is stored for `add_deferred_gradient`."""
    _deferred_gradients.pop(router, None)
    if hidden.grad_fn is not None or (hidden.requires_grad and not hidden._is_view()):
        return hidden

    values = hidden.detach()
    leaf = hidden.detach().requires_grad_()
    leaf.register_hook(lambda grad: _deferred_gradients.setdefault(router, []).append((values, grad)))
    return leaf


def add_deferred_gradient(router: nn.Module, hidden: Tensor) -> None:
    """If `hidden` is the recomputation of an input of `router`, add that input's stored gradient to its own."""
    if torch.compiler.is_compiling() or router not in _deferred_gradients or not hidden.requires_grad:
        return

    entries = _deferred_gradients[router]
    for index, (values, _) in enumerate(entries):
        # A recomputation on a GPU need not be bit-exact.
        if values.shape == hidden.shape and torch.allclose(values, hidden, rtol=1e-2, atol=1e-3):
            deferred = entries.pop(index)[1]
            hidden.register_hook(deferred.add)
            return
