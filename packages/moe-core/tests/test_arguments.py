"""Given wrong arguments, a kernel refuses or stays inside its tensors. `nox -s sanitize` sees any that strays."""

from dataclasses import replace
from random import Random

import pytest
import torch

from moe_core import Attention, Embedding, LayeredKVMemory, MoE, Placement, RMSNorm, ops
from moe_core.decoding import Step
from moe_core.ops import extension

DTYPES = list(extension.DTYPES)
NUMBERS = [-(2**40), -101, -2, -1, 0, 1, 2, 3, 7, 64, 2**31, 2**40]


class Spy:
    """Notes each call of a kernel."""

    def __init__(self, kernels):
        self.kernels, self.calls = kernels, []

    def __getattr__(self, name):
        kernel = getattr(self.kernels, name)

        def noting(*arguments):
            self.calls.append((name, arguments))
            return kernel(*arguments)

        return kernel if name == "Work" else noting


def use_every_kernel():
    table, norm, attention, experts = Embedding(9, 64), RMSNorm(64), Attention(64, 1, 1, 0), MoE(64, 24, 4, 2)

    def logits(ids, memory=None):
        hidden = table(ids)
        placement = Placement(hidden, None, 64, 100.0, memory)
        hidden = ops.add(hidden, attention(norm(hidden), placement))
        placement.finish()
        return ops.linear(experts(hidden)[0], table.weight)

    for dtype in (torch.float32, torch.bfloat16):
        torch.nn.ModuleList([table, norm, attention, experts]).to(dtype)
        ids = torch.randint(9, (2, 21))
        ops.cross_entropy(logits(ids), ids).sum().backward()

        for stored in (dtype, torch.int8):
            memory = LayeredKVMemory([5], 2, 1, 64, max_pinned=2, max_rewind=1, dtype=stored)
            with torch.no_grad():
                logits(ids[:, :1], memory)
            Step(lambda ids: logits(ids, memory), memory)  # noqa: B023


@pytest.fixture(params=extension.cpu_builds())
def calls(request, monkeypatch):
    """Right arguments for every kernel, as tensors of zeros."""
    with ops.use_kernels(cpu=request.param):
        with monkeypatch.context() as patch:
            patch.setattr(extension, "active", replace(extension.active, cpu=(spy := Spy(extension.active.cpu))))
            use_every_kernel()
        assert {name for name, _ in spy.calls} == {name for name in dir(spy.kernels) if name[0].islower()} - {"draw"}

        def rebuilt(each):
            return (torch.zeros(each[2:], dtype=DTYPES[each[1]]) if each else None) if type(each) is tuple else each

        yield [(name, [rebuilt(each) for each in arguments]) for name, arguments in spy.calls]


def spoiled(value, random):
    if not isinstance(value, torch.Tensor):
        return random.choice(NUMBERS) if value is not None else torch.zeros(1, dtype=random.choice(DTYPES))

    shape, axis = list(value.shape), random.randrange(value.dim())
    shape[axis] = random.choice([0, 1, max(0, shape[axis] - 1), shape[axis] + 1, 2 * shape[axis]])
    changes = [value.new_zeros(shape), value.new_zeros(shape), value.to(random.choice(DTYPES)), None]
    changes += [value.flatten().clone(), value.new_zeros(value.shape[1:]), value[None]]
    changes += [torch.full_like(value, random.choice(NUMBERS)) for _ in range(6 * (value.dtype == torch.int64))]
    changes += [torch.full_like(value, torch.nan)] if value.is_floating_point() else []
    return random.choice(changes)


def is_refused(name, arguments):
    try:
        extension.launch(name, *arguments)
    except (ValueError, TypeError):
        return True
    return False


def test_wrong_shapes_dtypes_and_indices_are_refused_or_harmless(calls):
    random, refused = Random(0), set()
    for name, arguments in calls * 25:
        changed = [each.clone() if isinstance(each, torch.Tensor) else each for each in arguments]
        for place in random.sample(range(len(changed)), min(len(changed), random.choice([1, 1, 2]))):
            changed[place] = spoiled(changed[place], random)
        if changed[0] is not None and is_refused(name, changed):
            refused.add(name)
    assert refused == {name for name, _ in calls}


def test_a_tensor_with_strides_of_its_own_is_refused(calls):
    for name, arguments in calls:
        assert not is_refused(name, arguments)
        for place, value in enumerate(arguments):
            if isinstance(value, torch.Tensor) and value.numel() > 1:
                strided = value.new_zeros(()).expand(value.shape)
                assert is_refused(name, [*arguments[:place], strided, *arguments[place + 1 :]])
