import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from small_parts import small_config, write_language_model, write_whisper
from tones import write_classes

from audio_moe_adapter import AudioMoeForConditionalGeneration, AudioMoeProcessor, load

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
def parts(tmp_path_factory):
    """The settings that name a small random Whisper and Qwen3."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("parts")
    return {"encoder": write_whisper(folder / "whisper"), "language_model": write_language_model(folder / "qwen3")}


@pytest.fixture(scope="session")
def tiny(parts, tmp_path_factory):
    """The folder of an untrained model."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("tiny")
    model = AudioMoeForConditionalGeneration(small_config(parts))
    model.save_pretrained(folder)
    AudioMoeProcessor.from_config(model.config).save_pretrained(folder)
    return folder


@pytest.fixture
def listener(tiny):
    return load(tiny, "cpu", "float32")


@pytest.fixture(scope="session")
def classes(tmp_path_factory):
    """A folder each for low tones, high tones and hiss."""
    return write_classes(tmp_path_factory.mktemp("classes"))


@pytest.fixture(scope="session")
def starter():
    return load()


@pytest.fixture(scope="session")
def public_audio():
    """The folder that AUDIO_CORPORA names, which holds audio, audio-formats and audio-benchmarks."""
    if "AUDIO_CORPORA" not in os.environ:
        pytest.skip("AUDIO_CORPORA is not set")
    return Path(os.environ["AUDIO_CORPORA"])
