import os
import subprocess
import sys

import pytest
import torch

from moe_core import MoE, ops
from moe_core.ops import extension

REQUIRED = os.environ.get("MOE_CORE_REQUIRE", "")

needs_extension = pytest.mark.skipif(not extension.cpu_builds(), reason="the extension is not built")


def python(*arguments, **environment):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=os.environ | environment)


@pytest.mark.skipif("cpu" not in REQUIRED, reason="MOE_CORE_REQUIRE does not name cpu")
def test_the_required_cpu_kernels_are_built_and_the_widest_is_in_use():
    widest = {"AVX512": "avx512", "AVX2": "avx2"}.get(torch.backends.cpu.get_cpu_capability(), "portable")
    widest += "bf16" * (widest == "avx512" and torch.cpu._is_avx512_bf16_supported())
    assert f"CPU: compiled kernels ({widest})" in python("-m", "moe_core").stdout


@pytest.mark.skipif("cuda" not in REQUIRED, reason="MOE_CORE_REQUIRE does not name cuda")
def test_the_required_cuda_kernels_import_and_only_verified_ones_are_on():
    with ops.use_kernels(cuda="all"):
        assert all(callable(getattr(extension.active.cuda, name)) for name in extension.CUDA_KERNELS)
    with ops.use_kernels():
        assert extension.active.cuda_names == extension.VERIFIED_CUDA_KERNELS


def test_the_report_says_when_the_reference_is_in_use():
    assert "CPU: PyTorch reference" in python("-m", "moe_core", MOE_CORE_CPU="reference").stdout


def test_importing_needs_none_of_the_extras():
    code = "import sys, moe_core; print({'transformers', 'accelerate', 'peft', 'symusic'} & set(sys.modules))"
    assert python("-c", code).stdout.strip() == "set()"


@needs_extension
def test_kernels_refuse_indices_and_shapes_that_would_lead_outside_a_tensor():
    rows, weight = torch.ones(2, 4), torch.ones(3, 5, 4)
    with pytest.raises(ValueError, match="outside the vocabulary"):
        ops.embed(torch.tensor([2]), rows)
    with pytest.raises(ValueError, match="outside the rows"):
        ops.combine(rows, torch.tensor([[0, 2]] * 200), torch.ones(200, 2))
    with pytest.raises(ValueError, match="no such expert"):
        ops.expert_linear(rows, weight, torch.tensor([[0], [3]]))
    with pytest.raises(ValueError, match="no such row"):
        ops.place(torch.tensor([0, 2]), torch.zeros(2, dtype=torch.int64))
    with pytest.raises(ValueError, match="do not match"):
        ops.linear(rows, torch.ones(5, 3))


@needs_extension
def test_results_do_not_depend_on_the_number_of_threads():
    layer, hidden, threads = MoE(64, 300), torch.randn(9, 64), torch.get_num_threads()
    outputs = []
    for count in (1, 3):
        torch.set_num_threads(count)
        with torch.no_grad():
            outputs.append(layer(hidden)[0])
    torch.set_num_threads(threads)
    assert torch.equal(*outputs)


def test_a_replay_follows_new_inputs_even_to_other_experts(compiled):
    layer, hidden = MoE(16, 24).to(compiled), torch.zeros(3, 16, device=compiled)
    layer(hidden)
    replay = ops.record(lambda: ops.add(hidden, layer(hidden)[0]), compiled)

    for _ in range(3):
        hidden.normal_()
        torch.testing.assert_close(replay(), hidden + layer(hidden)[0])


@needs_extension
def test_recording_runs_nothing_and_refuses_what_it_cannot_replay():
    counters = torch.zeros(2, dtype=torch.int64)

    def step():
        ops.increment(counters)
        return counters * 2

    with pytest.raises(ops.NotRecordableError, match=r"aten\.mul"):
        ops.record(step, torch.device("cpu"))
    assert counters.tolist() == [0, 0]
