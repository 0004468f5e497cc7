import pytest
import torch
from hypothesis import settings

from moe_core import ops
from moe_core.ops import extension

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

NO_GPU = pytest.mark.skipif(not (torch.cuda.is_available() and extension.has_cuda_build()), reason="needs a GPU")
COMPILED = [*extension.cpu_builds(), pytest.param("cuda", marks=NO_GPU)]


def _switched_to(build):
    with ops.use_kernels(cuda="all") if build == "cuda" else ops.use_kernels(cpu=build):
        yield torch.device("cuda" if build == "cuda" else "cpu")


@pytest.fixture(params=COMPILED)
def compiled(request):
    """Each compiled build in turn, as the device that it runs on."""
    yield from _switched_to(request.param)


@pytest.fixture(params=["reference", *COMPILED])
def device(request):
    """The PyTorch reference, then each compiled build."""
    yield from _switched_to(request.param)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
