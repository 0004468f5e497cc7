import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from recitals import write_recital

from dsmr.model.loading import new_pair

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def recitals(tmp_path_factory):
    """A folder of six short performances."""
    folder = tmp_path_factory.mktemp("recitals")
    for seed in range(6):
        write_recital(folder / f"{seed}.mid", seed, notes=40 + 25 * seed)
    return folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of an untrained model."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("tiny")
    for part in new_pair("tiny"):
        part.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def piano_corpus():
    """Real performances, from the folder that PIANO_CORPUS names."""
    if "PIANO_CORPUS" not in os.environ:
        pytest.skip("PIANO_CORPUS is not set")
    return Path(os.environ["PIANO_CORPUS"])
