import pytest
import torch
from hypothesis import settings
from transformers import AutoTokenizer
from tunes import write_tune

import midilm
from midilm.model.loading import new_pair

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def starter():
    return midilm.load("starter")


@pytest.fixture(scope="session")
def tunes(tmp_path_factory):
    """A bare folder of 24 different tunes in one style."""
    folder = tmp_path_factory.mktemp("tunes")
    for seed in range(24):
        write_tune(folder / f"{seed:02d}.mid", seed)
    return folder


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """An untrained model whose head is tied, as the paper's is."""
    folder = tmp_path_factory.mktemp("tiny")
    torch.manual_seed(0)
    for part in new_pair("tiny", tie_word_embeddings=True, max_music_tokens=128):
        part.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def gpt2_tokenizer():
    try:
        return AutoTokenizer.from_pretrained("openai-community/gpt2")
    except OSError:
        pytest.skip("needs the Hub")
